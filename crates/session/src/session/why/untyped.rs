//! An operand's bytes as a value, where no type says how to read them.

use raconteur_analysis::slice::ValueLocation;
use raconteur_analysis::why::Operand;
use raconteur_core::arch::is_user_space;
use raconteur_core::model::GuestAddr;
use raconteur_core::prose::{counted, quoted_bytes};

use crate::session::Value;

fn number_in(bytes: &[u8]) -> Option<(u64, i64)> {
    let unused = 64u32.checked_sub(8 * bytes.len() as u32).filter(|&unused| unused < 64)?;
    let unsigned = bytes.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte));
    Some((unsigned, (unsigned << unused).cast_signed() >> unused))
}

fn float_in(operand: &Operand) -> Option<f64> {
    let bytes = Some(&operand.bytes[..]).filter(|_| operand.is_float)?;
    let single = || Some(f32::from_le_bytes(bytes.try_into().ok()?).into());
    bytes.try_into().ok().map(f64::from_le_bytes).or_else(single)
}

/// Whether gdb's `value` is the operand's.
pub fn holds(value: &Value, operand: &Operand) -> bool {
    let text = value.value.split(' ').next().unwrap_or_default();
    if let Some(float) = float_in(operand) {
        // A `float` is printed with just the digits that tell it from its neighbours.
        return text
            .parse::<f64>()
            .is_ok_and(|it| it == float || (operand.bytes.len() == 4 && it as f32 == float as f32));
    }
    let number =
        value.points_to.map(|address| address.0.into()).or(text.parse::<bool>().ok().map(i128::from));
    let (Some(number), Some((unsigned, signed))) = (number.or(text.parse().ok()), number_in(&operand.bytes))
    else {
        return false;
    };
    number == unsigned.into() || number == signed.into()
}

/// The operand's value, read as what it most likely is.
pub fn untyped(operand: &Operand) -> String {
    let size = match operand.place {
        ValueLocation::Memory(range) => range.len() as usize,
        ValueLocation::Register { width, .. } => width.into(),
    };
    let is_text = operand.bytes.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
    // A vector register also holds text and integers, which make absurd floats.
    let float = float_in(operand).filter(|float| *float == 0.0 || (1e-30..1e30).contains(&float.abs()));
    match (float, number_in(&operand.bytes).filter(|_| size.is_power_of_two())) {
        _ if operand.bytes.is_empty() => "unknown".to_owned(),
        (Some(float), _) if size == 4 => (float as f32).to_string(),
        (Some(float), _) => float.to_string(),
        (_, Some((byte, _))) if size == 1 && is_text => format!("{byte} {:?}", byte as u8 as char),
        (_, Some((word, _))) if word >> 40 != 0 && is_user_space(GuestAddr(word)) => format!("{word:#x}"),
        (_, Some((unsigned, signed))) => {
            if size >= 4 {
                signed.to_string()
            } else {
                unsigned.to_string()
            }
        }
        _ if is_text && size == operand.bytes.len() => quoted_bytes(&operand.bytes),
        _ => counted(size, "byte"),
    }
}
