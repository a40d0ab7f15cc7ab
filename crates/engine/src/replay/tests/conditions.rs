//! Tests and captures that are compiled into the replay, against the same ones interpreted.

use std::ops::ControlFlow::Continue;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use raconteur_core::model::{Gpr, Progress, Tick};
use raconteur_core::timeline::{
    Binary, Capture, Context, Conversion, FloatOp, Hit, Op, Predicate, Probes, Timeline,
};

use super::Fixture;

const SOURCE: &str = "
    volatile long word = -7;
    __attribute__((noipa)) void probed(long a, long b, long c, long d) { word = word * 5 + a; }
    int main(void) { for (long i = -4; i < 5; i++) probed(i, 70 * i, i & 1, 1l << 63); return 0; }";

fn binary() -> impl Strategy<Value = Binary> {
    use Binary::*;
    any::<bool>().prop_flat_map(|signed| {
        let unsigned_too = [Divide { signed }, Remainder { signed }, ShiftRight { signed }, Less { signed }];
        prop::sample::select(
            [&[Add, Subtract, Multiply, ShiftLeft, And, Or, Xor, Equal][..], &unsigned_too].concat(),
        )
    })
}

/// Ops that leave one value.
fn expression(word: u64) -> impl Strategy<Value = Vec<Op>> {
    let leaf = prop_oneof![
        (-2i64..4).prop_map(|number| vec![Op::Constant(number as u64)]),
        prop::sample::select(Gpr::ALL.to_vec()).prop_map(|register| vec![Op::Register(register)]),
        prop::sample::select(Gpr::CALL_ARGUMENTS[..4].to_vec())
            .prop_map(|register| vec![Op::Register(register)]),
        (0..4u32).prop_map(move |size| vec![Op::Constant(word), Op::Load(1 << size)]),
    ];
    leaf.prop_recursive(3, 12, 2, |inner| {
        let unary = prop_oneof![
            Just(vec![Op::IsZero]),
            Just(vec![Op::Complement]),
            Just(vec![Op::Extend(4, false), Op::Load(8)]),
            (1..=64u32, any::<bool>()).prop_map(|(bits, signed)| vec![Op::Extend(bits, signed)]),
        ];
        let shuffle =
            prop::sample::select(vec![vec![], vec![Op::Swap], vec![Op::Pick(1), Op::Swap, Op::Pop]]);
        let float = {
            use FloatOp::*;
            prop::sample::select(vec![Add, Subtract, Multiply, Equal, Less, LessOrEqual])
        };
        let widened = [Conversion::SignedToDouble, Conversion::DoubleToFloat, Conversion::FloatToDouble]
            .map(Op::Convert);
        prop_oneof![
            1 => (inner.clone(), inner.clone(), float)
                .prop_map(move |(a, b, op)| [&a[..], &widened[..1], &b, &widened, &[Op::Float(op)]].concat()),
            1 => (inner.clone(), unary).prop_map(|(value, ops)| [value, ops].concat()),
            4 => (inner.clone(), inner, shuffle, binary())
                .prop_map(|(a, b, shuffle, op)| [a, b, shuffle, vec![Op::Binary(op)]].concat()),
        ]
    })
}

#[test]
fn compiled_tests_and_captures_do_what_interpreted_ones_do() {
    let fixture = Fixture::record(SOURCE);
    let (mut replayer, pc, progress) = (fixture.replayer(), fixture.symbol("probed"), Progress::default());
    let mut range = Tick::ZERO..replayer.end();
    let mut hits = |range, test: Option<&Predicate>, keep: &dyn Fn(Hit<'_>, &Context<'_>) -> bool| {
        let unless_false = Vec::from_iter(test.map(|test| (pc, test.clone())));
        let (probes, mut ticks) =
            (Probes { executed: vec![pc], unless_false, pause: true, ..Probes::default() }, vec![]);
        let mut observer = |hit: Hit<'_>, context: &mut Context<'_>| {
            ticks.extend((matches!(hit, Hit::Executed { .. }) && keep(hit, context)).then_some(context.tick));
            Continue(())
        };
        replayer.scan(range, &probes, &mut observer, &progress).unwrap();
        ticks
    };
    range.start = hits(range.clone(), None, &|_, _| true)[0];

    let (mut runner, expression) = (TestRunner::deterministic(), expression(fixture.symbol("word").0));
    let mut draw = || {
        // One bit of the value, since most values are not 0.
        let (ops, bit) = (&expression, prop::sample::select(vec![0, 1, 2, 9, 33, 63]))
            .new_tree(&mut runner)
            .unwrap()
            .current();
        Predicate::new([ops, vec![Op::Constant(1 << bit), Op::Binary(Binary::And), Op::End]].concat())
            .unwrap()
    };
    let mut mixed = 0;
    for round in 0..150 {
        let test = if round % 5 == 0 { Predicate::any_of(&[&draw(), &draw()]).unwrap() } else { draw() };
        let expected = hits(range.clone(), None, &|hit, context| {
            let Hit::Executed { registers } = hit else { return false };
            test.holds(registers, |address| context.read_word(address)) != Some(false)
        });
        assert_eq!(hits(range.clone(), Some(&test), &|_, _| true), expected, "{test:?}");
        mixed += usize::from((1..9).contains(&expected.len()));
    }
    assert!(mixed > 20, "only {mixed} tests were both true and false");

    for _ in 0..10 {
        let capture =
            Capture { pc, test: Some(draw()), values: (0..Capture::MOST_VALUES).map(|_| draw()).collect() };
        let probes =
            Probes { executed: vec![pc], captures: vec![capture.clone()], pause: true, ..Probes::default() };
        let (mut expected, mut captured) = (Vec::new(), Vec::new());
        let mut observer = |hit: Hit<'_>, context: &mut Context<'_>| {
            match hit {
                Hit::Executed { registers } => {
                    expected.extend(capture.interpret(registers, &|at| context.read_word(at)))
                }
                Hit::Captured { known, words, .. } => {
                    let if_known = |(word, bit): (&u64, u32)| word * u64::from(known >> bit & 1);
                    captured.push((known, words.iter().zip(0..).map(if_known).collect::<Vec<_>>()));
                }
                _ => {}
            }
            Continue(())
        };
        replayer.scan(range.clone(), &probes, &mut observer, &progress).unwrap();
        assert_eq!(captured, expected, "{capture:?}");
    }
}
