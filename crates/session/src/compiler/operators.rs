//! Arithmetic and comparisons, with the types that gdb gives their results.

use raconteur_core::symbols::{Integer, IntegerKind, Language, Type};
use raconteur_core::timeline::{Binary, FloatOp, Op};

use super::operand::{Word, combine};
use super::{Compiler, Operand};
use crate::expression::{Kind, Node};

const BOOL: Integer = Integer { bytes: 1, signed: false, kind: IntegerKind::Bool };

impl<'a> Compiler<'a> {
    /// 1 if it is not 0, and otherwise 0.
    pub(super) fn truth(&mut self, node: &Node) -> Option<Word> {
        let operand = self.number(node)?;
        let mut word = operand.word()?;
        match operand.type_ {
            Type::Float { .. } => word.ops.extend([Op::Constant(0), Op::Float(FloatOp::Equal), Op::IsZero]),
            _ => word.ops.extend([Op::IsZero, Op::IsZero]),
        }
        Some(word)
    }

    /// The operand of an operator. In Rust, `eval` would follow a reference, which looks like any pointer here.
    fn number(&mut self, node: &Node) -> Option<Operand<'a>> {
        self.value(node).filter(|it| {
            self.language != Language::Rust || !matches!(it.type_, Type::Pointer(_) | Type::Array { .. })
        })
    }

    pub(super) fn verdict(&self, word: Word) -> Operand<'a> {
        Operand::computed(
            if self.language == Language::C { Type::number(4, true) } else { Type::Integer(BOOL) },
            word,
        )
    }

    pub(super) fn unary(&mut self, operator: &str, node: &Node) -> Option<Operand<'a>> {
        let operand = self.value(node)?;
        let then = |ops: &[Op]| operand.word().map(|word| Word { ops: [&word.ops, ops].concat(), ..word });
        match (operator, &operand.type_) {
            ("*", _) => self.target(&operand),
            ("&", _) => {
                Some(Operand::computed(Type::Pointer(operand.type_.clone().into()), operand.address()?))
            }
            ("!", Type::Integer(integer))
                if self.language == Language::Rust && integer.kind != IntegerKind::Bool =>
            {
                None
            }
            ("!", _) => {
                let mut truth = self.truth(node)?;
                truth.ops.push(Op::IsZero);
                Some(self.verdict(truth))
            }
            ("-", Type::Float { .. }) => {
                let word = then(&[Op::Constant(1 << 63), Op::Binary(Binary::Xor)])?;
                Some(Operand::computed(operand.type_.clone(), word))
            }
            ("-" | "~", &Type::Integer(integer)) => {
                let add = Op::Constant((operator == "-").into());
                let word = then(&[Op::Complement, add, Op::Binary(Binary::Add)])?;
                Some(Operand::computed(Type::Integer(self.promoted(integer, integer)), word))
            }
            _ => None,
        }
    }

    pub(super) fn binary(&mut self, operator: &str, left: &Node, right: &Node) -> Option<Operand<'a>> {
        match (operator, [left, right].map(|side| (side, &side.kind))) {
            ("&&" | "||", _) => {
                let (left, right) = (self.truth(left)?, self.truth(right)?);
                let word = self.logical(operator, left, right)?;
                return Some(self.verdict(word));
            }
            ("==" | "!=", [(text, _), (_, Kind::Text(literal))] | [(_, Kind::Text(literal)), (text, _)]) => {
                let text = self.value(text)?;
                let mut word = self.equals_text(text, literal)?;
                word.ops.extend((operator == "!=").then_some(Op::IsZero));
                return Some(self.verdict(word));
            }
            _ => {}
        }
        let (left, right) = (self.number(left)?, self.number(right)?);
        match (&left.type_, &right.type_) {
            (Type::Float { .. }, _) | (_, Type::Float { .. }) => self.on_floats(operator, &left, &right),
            (&Type::Integer(one), &Type::Integer(other)) => {
                self.on_integers(operator, (left, one), (right, other))
            }
            (Type::Pointer(target) | Type::Array { element: target, .. }, Type::Integer(_))
                if "+-".contains(operator) =>
            {
                let address = self.displaced(left.word()?, operator == "-", right.word()?, target)?;
                Some(Operand::computed(Type::Pointer(target.clone()), address))
            }
            (Type::Pointer(target), Type::Pointer(_) | Type::Array { .. }) if operator == "-" => {
                let (size, (left, right, when)) = (target.size()?, self.join(left.word()?, right.word()?)?);
                let bytes = combine(&left, Binary::Subtract, &right);
                let ops = combine(&bytes, Binary::Divide { signed: true }, &[Op::Constant(size)]);
                Some(Operand::computed(Type::number(8, true), Word { ops, when }))
            }
            (Type::Pointer(_), Type::Pointer(_) | Type::Integer(_))
            | (Type::Integer(_), Type::Pointer(_)) => {
                let (left, right, when) = self.join(left.word()?, right.word()?)?;
                Some(self.verdict(Word { ops: [left, right, comparison(operator, false)?].concat(), when }))
            }
            _ => None,
        }
    }

    /// The address that lies `count` elements after or before another.
    pub(super) fn displaced(
        &mut self,
        address: Word,
        is_before: bool,
        count: Word,
        element: &Type<'_>,
    ) -> Option<Word> {
        let (size, (address, count, when)) = (element.size()?, self.join(address, count)?);
        let distance = combine(&count, Binary::Multiply, &[Op::Constant(size)]);
        Some(Word {
            ops: combine(&address, if is_before { Binary::Subtract } else { Binary::Add }, &distance),
            when,
        })
    }

    /// C's usual arithmetic conversions. In Rust, gdb widens the result to 64 bits.
    fn promoted(&self, one: Integer, other: Integer) -> Integer {
        let widened = |integer: Integer| (integer.bytes.max(4), !integer.signed && integer.bytes >= 4);
        let (bytes, is_unsigned) = widened(one).max(widened(other));
        Integer {
            bytes: if self.language == Language::Rust { 8 } else { bytes },
            signed: !is_unsigned,
            kind: IntegerKind::Number,
        }
    }

    fn on_integers(
        &mut self,
        operator: &str,
        (left, one): (Operand<'a>, Integer),
        (right, other): (Operand<'a>, Integer),
    ) -> Option<Operand<'a>> {
        let result = self.promoted(one, if matches!(operator, "<<" | ">>") { one } else { other });
        let [left, right] = [left, right].map(|side| side.cast(Type::Integer(result))?.word());
        let ((left, right, when), signed) = (self.join(left?, right?)?, result.signed);
        if let Some(comparison) = comparison(operator, signed) {
            return Some(self.verdict(Word { ops: [left, right, comparison].concat(), when }));
        }
        let binary = match operator {
            _ if one.kind == IntegerKind::Bool && other.kind == IntegerKind::Bool => return None,
            "+" => Binary::Add,
            "-" => Binary::Subtract,
            "*" => Binary::Multiply,
            "/" => Binary::Divide { signed },
            "%" => Binary::Remainder { signed },
            "<<" => Binary::ShiftLeft,
            ">>" => Binary::ShiftRight { signed },
            "&" => Binary::And,
            "|" => Binary::Or,
            "^" => Binary::Xor,
            _ => return None,
        };
        Some(Operand::computed(Type::Integer(result), Word { ops: combine(&left, binary, &right), when }))
    }

    /// The sum or the product of two `float`s is rounded the same by way of `double`s.
    fn on_floats(&mut self, operator: &str, left: &Operand<'a>, right: &Operand<'a>) -> Option<Operand<'a>> {
        let size = |side: &Operand<'_>| if let Type::Float { bytes } = side.type_ { bytes } else { 0 };
        // gdb computes with Rust's floats as with `f64`s.
        let bytes = if self.language == Language::Rust { 8 } else { size(left).max(size(right)) };
        let (left, right, when) = self.join(left.as_double(bytes)?, right.as_double(bytes)?)?;
        let word = |ops: &[Op]| Word { ops: [&left, &right, ops].concat(), when };
        let number = |op| Operand::computed(Type::Float { bytes }, word(&[Op::Float(op)]));
        Some(match operator {
            "+" => number(FloatOp::Add),
            "-" => number(FloatOp::Subtract),
            "*" => number(FloatOp::Multiply),
            "/" => number(FloatOp::Divide),
            "==" => self.verdict(word(&[Op::Float(FloatOp::Equal)])),
            "!=" => self.verdict(word(&[Op::Float(FloatOp::Equal), Op::IsZero])),
            "<" => self.verdict(word(&[Op::Float(FloatOp::Less)])),
            "<=" => self.verdict(word(&[Op::Float(FloatOp::LessOrEqual)])),
            ">" => self.verdict(word(&[Op::Swap, Op::Float(FloatOp::Less)])),
            ">=" => self.verdict(word(&[Op::Swap, Op::Float(FloatOp::LessOrEqual)])),
            _ => return None,
        })
    }
}

/// The ops that compare the two words on the stack, if `operator` does.
fn comparison(operator: &str, signed: bool) -> Option<Vec<Op>> {
    let (equal, less) = (Op::Binary(Binary::Equal), Op::Binary(Binary::Less { signed }));
    Some(match operator {
        "==" => vec![equal],
        "!=" => vec![equal, Op::IsZero],
        "<" => vec![less],
        ">=" => vec![less, Op::IsZero],
        ">" => vec![Op::Swap, less],
        "<=" => vec![Op::Swap, less, Op::IsZero],
        _ => return None,
    })
}
