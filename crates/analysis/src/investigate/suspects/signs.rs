//! The signs that a function may need the fix, and what each weighs.

use raconteur_core::model::{BugClass, Harm};

/// The kinds of failure, for each of which the signs weigh differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// A bad pointer, a zero or unset bytes were used.
    BadValue,
    /// Memory was used or freed after its time.
    Stale,
    Overflow,
    /// The program gave up by itself, or never ended.
    Raised,
}

impl Failure {
    /// `None` for a class whose investigator knows best.
    pub fn of(bug: &BugClass) -> Option<Failure> {
        use BugClass as B;
        let bad_values = [B::NULL_DEREFERENCE, B::WILD_POINTER, B::DIVIDE_BY_ZERO, B::UNINITIALIZED_READ];
        let raised = [B::ASSERTION_FAILURE, B::UNCAUGHT_EXCEPTION, B::RUST_PANIC, B::ABORT, B::HANG, B::STACK_EXHAUSTION];
        match bug {
            _ if bad_values.contains(bug) => Some(Failure::BadValue),
            _ if raised.contains(bug) => Some(Failure::Raised),
            _ if bug.is_overflow() => Some(Failure::Overflow),
            _ if bug.harm() == Harm::StaleOwner && *bug != B::USE_AFTER_RETURN => Some(Failure::Stale),
            _ => None,
        }
    }
}

macro_rules! signs {
    ($($(#[$meaning:meta])* $sign:ident: $weights:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Sign {
            $($(#[$meaning])* $sign,)*
        }

        impl Sign {
            pub const ALL: &[Sign] = &[$(Sign::$sign),*];

            pub fn name(self) -> &'static str {
                [$(stringify!($sign)),*][self as usize]
            }

            /// What it adds, at full strength, to the logarithm of a function's odds.
            pub fn weight(self, failure: Failure) -> f32 {
                const WEIGHTS: &[[f32; 4]] = &[$($weights),*];
                WEIGHTS[self as usize][failure as usize]
            }
        }
    };
}

signs! {
    Fails: [1.0, 1.0, 1.0, 1.0];
    CallsFailing: [0.5, 0.5, 0.5, 0.5];
    SecondCaller: [0.2, 0.2, 0.2, 0.2];
    OuterCaller: [0.0, 0.0, 0.0, 0.0];
    AtBackground: [0.0, 0.0, 0.0, 0.0];
    CallsBackground: [0.5, 0.5, 0.5, 0.5];
    SecondBackgroundCaller: [0.3, 0.3, 0.3, 0.3];
    OuterBackgroundCaller: [0.0, 0.0, 0.0, 0.0];
    OnSlice: [1.0, 1.0, 1.0, 1.0];
    Near: [1.0, 1.0, 1.0, 1.0];
    BehindBackground: [0.5, 0.5, 0.5, 0.5];
    ManyLines: [0.5, 0.5, 0.5, 0.5];
    Decided: [0.5, 0.5, 0.5, 0.5];
    Called: [0.0, 0.0, 0.0, 0.0];
    Computed: [0.3, 0.3, 0.3, 0.3];
    ChoseConstant: [0.0, 0.0, 0.0, 0.0];
    CarriedValue: [0.0, 0.0, 0.0, 0.0];
    MadeValue: [0.0, 0.0, 0.0, 0.0];
    Stored: [0.5, 0.5, 0.5, 0.5];
    RareLine: [1.0, 1.0, 1.0, 1.0];
    FirstRun: [0.5, 0.5, 0.5, 0.5];
    FirstRareLine: [0.0, 0.0, 0.0, 0.0];
    NewTurn: [0.5, 0.5, 0.5, 0.5];
    RareWay: [0.5, 0.5, 0.5, 0.5];
    OnlyWay: [0.5, 0.5, 0.5, 0.5];
    OddValue: [0.0, 0.0, 0.0, 0.0];
    FirstOddity: [0.5, 0.5, 0.5, 0.5];
    Narrowed: [3.0, 3.0, 3.0, 3.0];
    WentBelowZero: [1.0, 1.0, 1.0, 1.0];
    LeftUnset: [1.0, 1.0, 1.0, 1.0];
    CallsUnsetting: [0.5, 0.5, 0.5, 0.5];
    SecondUnsettingCaller: [0.2, 0.2, 0.2, 0.2];
    SpansUnset: [0.5, 0.5, 0.5, 0.5];
    SpansStore: [0.3, 0.3, 0.3, 0.3];
    SpansBackground: [1.0, 1.0, 1.0, 1.0];
    KeptPointer: [1.0, 1.0, 1.0, 1.0];
    LeftDangling: [2.0, 2.0, 2.0, 2.0];
    SetOtherFields: [2.0, 2.0, 2.0, 2.0];
    ChangedOtherFields: [0.5, 0.5, 0.5, 0.5];
    LastChanged: [0.5, 0.5, 0.5, 0.5];
    RarelyChanged: [1.0, 1.0, 1.0, 1.0];
    RarelyHandled: [0.5, 0.5, 0.5, 0.5];
    ReadStaleField: [0.3, 0.3, 0.3, 0.3];
    HeldObject: [0.0, 0.0, 0.0, 0.0];
    SkippedSetting: [2.0, 2.0, 2.0, 2.0];
    SkippedStore: [0.5, 0.5, 0.5, 0.5];
    NewCode: [1.0, 1.0, 1.0, 1.0];
    NewCodeOnSlice: [1.0, 1.0, 1.0, 1.0];
    NewCodeAtBackground: [0.5, 0.5, 0.5, 0.5];
    Recent: [0.0, 0.0, 0.0, 0.0];
    Large: [1.0, 1.0, 1.0, 1.0];
    Routine: [-1.0, -1.0, -1.0, -1.0];
    Outermost: [-2.0, -2.0, -2.0, -2.0];
    NextToOutermost: [-1.0, -1.0, -1.0, -1.0];
}

impl Sign {
    /// For the functions of a stack, from the innermost.
    pub const FAILING_STACK: [Sign; 4] = [Sign::Fails, Sign::CallsFailing, Sign::SecondCaller, Sign::OuterCaller];
    pub const BACKGROUND_STACK: [Sign; 4] =
        [Sign::AtBackground, Sign::CallsBackground, Sign::SecondBackgroundCaller, Sign::OuterBackgroundCaller];
    pub const UNSET: [Sign; 3] = [Sign::LeftUnset, Sign::CallsUnsetting, Sign::SecondUnsettingCaller];
}
