//! The signs that a line may be the mistake, and what each weighs.
//!
//! `weights.txt` has two weights for each sign: one for the line that shows it, and one for the function, which
//! counts once. They are fitted, as docs/causes.md tells, and only make sense together.

use std::sync::LazyLock;

macro_rules! signs {
    ($($(#[$meaning:meta])* $sign:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Sign {
            $($(#[$meaning])* $sign,)*
        }

        pub const NAMES: &[&str] = &[$(stringify!($sign)),*];
    };
}

signs! {
    // Where it stands at the failure.
    /// It is the innermost function of the user's there.
    Fails,
    /// It is that one's caller.
    CallsFailing,
    /// It is the caller of that.
    SecondCaller,
    /// It is further out.
    OuterCaller,
    /// It is the outermost, such as `main` or a test, and so runs whatever goes wrong.
    Outermost,
    /// It is called by that one.
    NextToOutermost,

    // The same at the *background*: the free of a stale chunk, or the allocation of one that overflowed.
    /// It is the innermost function there.
    AtBackground,
    /// It is that one's caller.
    CallsBackground,
    /// It is further out.
    OuterBackgroundCaller,

    // The same at the *first decision*: the earliest test of those that relayed an error to the failure.
    /// It made that test.
    FirstDecision,
    /// It called the function that did.
    CallsDeciding,
    /// It is further out.
    OuterDecidingCaller,
    /// It was the next to test the result.
    NextDecision,
    /// It only passed the verdict on.
    Relayed,

    // Its part in the slice. The strength is the step's weight, unless something else is said.
    /// The failure depended on it.
    OnSlice,
    /// The background depended on it.
    BehindBackground,
    /// Either did, by the logarithm of the weight.
    Depth,
    /// It is on the slice, with few other functions between it and the failure.
    Near,
    /// Its step came shortly before the failure, whatever its weight.
    Late,
    /// The step was in a function that was inlined at this line.
    InlinedHere,
    /// The step was in a library that this line called.
    ByLibrary,
    /// It is a branch.
    Decided,
    /// It is a call.
    Called,
    /// It computed a value.
    Computed,
    /// It added or subtracted.
    Summed,
    /// It chose a constant.
    ChoseConstant,
    /// It read through a pointer.
    Loaded,
    /// It wrote outside its frame.
    Stored,
    /// The bad value was made from this one.
    CarriedValue,
    /// The bad value was made here, and only copied after.
    MadeValue,
    /// It mattered through an address.
    ChoseAddress,
    /// It is on the way by which an error was relayed.
    OnRelay,

    // What was odd about that step.
    /// Its line had run only once.
    FirstRun,
    /// Its line had run seldom.
    RareLine,
    /// Of the heavy steps on such lines, it is the earliest.
    FirstRareLine,
    /// It has seldom made this call, to a function whose step is routine.
    RareCaller,
    /// The branch had seldom gone this way.
    RareWay,
    /// It had seldom run, and never gone the other way.
    OnlyWay,
    /// It had seldom gone this way, and often the other.
    NewTurn,
    /// Another branch of the same call went a rare way.
    TurnBeside,
    /// It tested which of two numbers was the greater, and they were equal.
    AtLimit,
    /// The instruction had seldom met this class of value.
    OddValue,
    /// Of the odd values and the new turns, it is the earliest.
    FirstOddity,
    /// It cut a value to fewer bytes than hold it.
    Narrowed,
    /// It made a number negative.
    WentBelowZero,

    // What it may have left out.
    /// It made the chunk or the frame whose field was read unset.
    LeftUnset,
    /// It called the function that did.
    CallsUnsetting,
    /// Its call is the innermost that was open both then and at the read.
    SpansUnset,
    /// It read that field, or called what did.
    ReadUnsetField,
    /// It read an unset element of an array, where the index is the likelier mistake.
    ReadUnsetElement,
    /// It wrote other fields of an object whose field was read unset or still cleared.
    SetOtherFields,
    /// It wrote near such a field.
    SetBeside,
    /// Of those that did, it came nearest.
    SetNearest,
    /// It handled that object, and has a store to the field that did not run.
    SkippedSetting,
    /// It wrote other fields of an object, between the write and the read of one that mattered.
    ChangedOtherFields,
    /// It wrote near that field then.
    ChangedBeside,
    /// It was the last to write another field.
    LastChanged,
    /// It did one of these on a line that had run seldom.
    RarelyChanged,
    /// It read the field then.
    ReadStaleField,
    /// It held the object's address then.
    HeldObject,
    /// It did one of those two on a line that had run seldom.
    RarelyHandled,
    /// It handled the object then, and has a store to the field that did not run.
    SkippedStore,
    /// Its call is the innermost that was open at both the write and the read.
    SpansStore,
    /// Its call is the innermost that was open at both the background and the failure.
    SpansBackground,
    /// It also held the stale pointer while it had the chunk freed.
    HeldAcrossFree,
    /// It stored the copy of the pointer that outlived the chunk.
    KeptPointer,
    /// It kept a pointer to a counted object, and took no reference.
    KeptUncounted,
    /// It kept a pointer to memory that was then handed out and set up again, with no allocator's help.
    KeptAcrossReuse,
    /// It gave the pointer to the function that did one of those three.
    CallsKeeping,
    /// It read that copy on the way to the free, and left it.
    LeftDangling,
    /// One of its calls left a count changed that its others leave as it was.
    Unbalanced,

    // How the line has run, on the slice or not.
    /// It has a branch.
    Tests,
    /// That has only ever gone one way.
    OneWay,
    /// It has a call or a jump.
    Runs,
    /// It has run often.
    Often,
    /// It last ran shortly before the failure.
    RanLately,
    /// Its function is called from many places.
    Shared,
    /// It is among the last lines to have gone a new way before the failure.
    NewCodeAtEnd,
    /// The same before the first decision.
    NewCode,
    /// That new way was few ticks before it.
    Recent,
    /// It is among the last to have gone a new way before the background.
    NewCodeAtBackground,

    // In a program of so few functions that the run is no control group. The fewer, the stronger.
    /// The finding's investigator took it for the cause.
    BlamedOfFew,
    /// It did, but the function only passes on what it was given.
    BlamedHelperOfFew,
    /// It is the nearest caller that gave such a function more than its own arguments.
    CallsHelperOfFew,
    OutermostOfFew,
    FailsOfFew,
}

static WEIGHTS: LazyLock<Vec<[f32; 2]>> =
    LazyLock::new(|| NAMES.iter().map(|name| fitted(name).unwrap_or_default()).collect());

fn fitted(name: &str) -> Option<[f32; 2]> {
    let row =
        include_str!("weights.txt").lines().find_map(|row| row.strip_prefix(name)?.strip_prefix(' '))?;
    Vec::from_iter(row.split_whitespace().flat_map(str::parse)).try_into().ok()
}

impl Sign {
    /// For the functions of a stack, from the innermost. The last stands for all further out.
    pub const FAILING_STACK: &[Sign] =
        &[Sign::Fails, Sign::CallsFailing, Sign::SecondCaller, Sign::OuterCaller];
    pub const BACKGROUND_STACK: &[Sign] =
        &[Sign::AtBackground, Sign::CallsBackground, Sign::OuterBackgroundCaller];
    pub const DECIDING_STACK: &[Sign] =
        &[Sign::FirstDecision, Sign::CallsDeciding, Sign::OuterDecidingCaller];

    /// What it adds, at full strength, to the logarithm of a line's odds.
    pub fn line_weight(self) -> f32 {
        WEIGHTS[self as usize][0]
    }

    pub fn function_weight(self) -> f32 {
        WEIGHTS[self as usize][1]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_weights_were_fitted_to_these_very_signs() {
        assert_eq!(Vec::from_iter(NAMES.iter().filter(|name| fitted(name).is_none())), [&""; 0]);
        assert_eq!(include_str!("weights.txt").lines().count(), NAMES.len());
    }
}
