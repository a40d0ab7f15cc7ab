//! Conditions compiled by gdb to its agent bytecode (gdb manual, "Bytecode Descriptions"), so that
//! a replay can pass over the hits at which they are false without asking gdb about each.

use raconteur_core::Result;
use raconteur_core::model::{Gpr, GuestAddr};
use raconteur_core::timeline::{Binary, Op, Predicate};

use super::Inspector;
use crate::gdb::{Command, UserText, unless_refused};

impl Inspector {
    /// The condition at each instruction of a location. There are none for one that is more than
    /// integers, registers and memory.
    pub(in crate::backend) async fn compile(
        &mut self,
        location: &UserText,
        condition: &UserText,
    ) -> Result<Vec<(GuestAddr, Predicate)>> {
        let listings =
            self.listing(Command::console_at("maintenance agent-eval", location, condition)).await?;
        let compiled = |listing: &str| {
            let (address, rest) = listing.split_once('\n')?;
            Some((GuestAddr(u64::from_str_radix(address, 16).ok()?), parse(rest)?))
        };
        Ok(listings.split("Scope: 0x").filter_map(compiled).collect())
    }

    /// A condition that needs no registers, and so means the same in every frame.
    pub async fn compile_for_any_frame(&mut self, condition: &UserText) -> Result<Option<Predicate>> {
        let listing =
            self.listing(Command::console_on_expression("maintenance agent-eval", condition)).await?;
        Ok(parse(&listing).filter(|predicate| !predicate.reads_registers()))
    }

    /// Empty if gdb cannot compile it.
    async fn listing(&mut self, command: Command) -> Result<String> {
        Ok(unless_refused(self.ask(command).await)?.unwrap_or_default().console)
    }
}

/// Reads lines of the form `OFFSET NAME [OPERAND]`.
fn parse(listing: &str) -> Option<Predicate> {
    let mut lines = Vec::new();
    for mut words in listing.lines().map(str::split_whitespace) {
        if let Some(offset) = words.next().and_then(|word| word.parse::<u64>().ok()) {
            lines.push((offset, words.next()?, words.next().and_then(|word| word.parse::<i128>().ok())));
        }
    }
    let op = |&(offset, name, operand): &(u64, &str, Option<i128>)| {
        let operand = operand.map(|number| number as u64);
        let target = || lines.iter().position(|line| Some(line.0) == operand && line.0 > offset);
        let bits = || operand.filter(|bits| (1..=64).contains(bits)).map(|bits| bits as u32);
        Some(match name {
            "const8" | "const16" | "const32" | "const64" => Op::Constant(operand?),
            "reg" => Op::Register(*Gpr::BY_GDB_NUMBER.get(operand? as usize)?),
            "ref8" | "ref16" | "ref32" | "ref64" => Op::Load(name[3..].parse::<u32>().ok()? / 8),
            "ext" | "zero_ext" => Op::Extend(bits()?, name == "ext"),
            "log_not" => Op::IsZero,
            "bit_not" => Op::Complement,
            "swap" => Op::Swap,
            "dup" => Op::Pick(0),
            "pick" => Op::Pick(operand? as usize),
            "pop" => Op::Pop,
            "goto" | "if_goto" => Op::Jump(target()?, name == "if_goto"),
            "end" => Op::End,
            _ => Op::Binary(binary(name)?),
        })
    };
    Predicate::new(lines.iter().map(op).collect::<Option<_>>()?)
}

fn binary(name: &str) -> Option<Binary> {
    Some(match name {
        "add" => Binary::Add,
        "sub" => Binary::Subtract,
        "mul" => Binary::Multiply,
        "div_signed" | "div_unsigned" => Binary::Divide { signed: name == "div_signed" },
        "rem_signed" | "rem_unsigned" => Binary::Remainder { signed: name == "rem_signed" },
        "lsh" => Binary::ShiftLeft,
        "rsh_signed" | "rsh_unsigned" => Binary::ShiftRight { signed: name == "rsh_signed" },
        "bit_and" => Binary::And,
        "bit_or" => Binary::Or,
        "bit_xor" => Binary::Xor,
        "equal" => Binary::Equal,
        "less_signed" | "less_unsigned" => Binary::Less { signed: name == "less_signed" },
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use raconteur_core::model::Registers;

    /// What gdb 13 makes of `n > -3 && 1`, for an `int` at rbp - 4.
    const LISTING: &str = "Scope: 0x11d0\nReg mask: 40\n 0 reg 6\n 3 const8 252\n 5 ext 8\n 7 add\n 8 ref32\n \
        9 ext 32\n 11 const8 253\n 13 ext 8\n 15 swap\n 16 less_signed\n 17 if_goto 25\n 20 const8 0\n \
        22 goto 27\n 25 const8 1\n 27 end\n";

    #[test]
    fn follows_signs_memory_and_jumps() {
        let predicate = parse(LISTING).unwrap();
        let mut registers = Registers::default();
        registers[Gpr::Rbp] = 104;
        let with =
            |n: i32| predicate.holds(&registers, |at| (at.0 == 100).then_some(7 << 32 | u64::from(n as u32)));
        assert_eq!([with(-3), with(-2), with(5)], [Some(false), Some(true), Some(true)]);
        assert_eq!(predicate.holds(&registers, |_| None), None);
    }

    #[test]
    fn what_is_not_understood_is_left_to_gdb() {
        for listing in ["0 getv 1\n3 end", "0 reg 40\n3 end", "0 goto 0", "0 add\n1 end", "0 reg 1"] {
            assert!(parse(listing).is_none(), "{listing}");
        }
    }
}
