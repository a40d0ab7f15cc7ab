//! Restates the report's evidence as claims about registers and memory. They are C expressions that
//! need no debug info, so `verify`, or plain gdb, can check them without any of our analyses.
//!
//! Each site's instruction is decoded, and the claim is about the operand that the story rests on. For a
//! stale read by `mov eax, [rdx+8]`, it is that `(unsigned long) $rdx + 8` is an address in the freed chunk.

use raconteur_core::arch::{Decoded, MemoryOperand, Operand, SP_NAME, Word};
use raconteur_core::model::site_key::*;
use raconteur_core::model::{
    AddrRange, AnalysisReport, Claim, Gpr, GuestAddr, Registers, Site, Suspect, ThreadId, Tick,
};
use raconteur_core::{Error, Result};
use serde::de::DeserializeOwned;

use crate::investigate::case::{Case, decode_at};

const PC: &str = "(unsigned long) $pc";
/// As much of a long write as is searched for the slot that it smashed.
const MOST_SEARCHED_BYTES: u64 = 4096;
/// gdb shows no more of a string, and abbreviates a longer run of one character.
const MOST_SHOWN_CHARS: usize = 200;
const LONGEST_RUN: usize = 9;

/// An expression, its value, and what that means.
type Fact = (String, String, String);

/// One of the report's moments, as the processor saw it.
struct SiteState<'r> {
    report: &'r AnalysisReport,
    key: &'r str,
    site: &'r Site,
    tick: Tick,
    thread: ThreadId,
    registers: Registers,
    instruction: Decoded,
}

/// One claim for the first suspect, and then at least one for each site of the main finding, in time order.
pub fn of(report: &AnalysisReport, case: &mut Case<'_>) -> Result<Vec<Claim>> {
    let mut claims = Vec::new();
    // Nothing in the recording shows a write that only an experiment made.
    let never_ran = report.sites.get(RACED_AT).filter(|_| report.evidence.contains_key("write_never_ran"));
    for (key, site, tick) in
        report.moments().into_iter().filter(|&(key, ..)| key != RACED_AT || never_ran.is_none())
    {
        let Some(thread) = report.locations.get(key).map(|location| location.thread) else { continue };
        let mut of_site = || {
            let registers = case.run.registers_of(thread, tick)?;
            let instruction = decode_at(&mut case.run, registers.pc, tick)?;
            SiteState { report, key, site, tick, thread, registers, instruction }.claims(case)
        };
        match of_site() {
            // A moment that cannot be looked at must not cost the report.
            Err(Error::Invalid(_)) => {}
            other => claims.extend(other?),
        }
    }
    claims.sort_by_key(|claim| claim.tick);
    match report
        .suspects
        .first()
        .filter(|_| never_ran.is_none())
        .map(|first| of_suspect(first, report, case))
        .transpose()
    {
        Err(Error::Invalid(_)) => {}
        first => drop(claims.splice(0..0, first?)),
    }
    Ok(claims)
}

/// That its line ran at its tick. That the fix lies there is nothing that a replay could check.
fn of_suspect(suspect: &Suspect, report: &AnalysisReport, case: &mut Case<'_>) -> Result<Claim> {
    let (tick, place, basis) = (suspect.tick, suspect.place(), suspect.basis.in_words());
    let says =
        format!("The first suspect, {place} ({basis}), runs now. This does not show that it is at fault.");
    // A caller whose callee was inlined has no instruction of its own there.
    let site = Some(case.run.site_frame(tick)?.1.site).filter(|site| *site == suspect.site);
    // A thread that has waited since before the trace starts never runs in it.
    let own = report.moments().into_iter().find(|&(_, site, at)| (site, at) == (&suspect.site, tick));
    let own = own.filter(|_| case.run.history.late_start() == Some(tick));
    let thread = own
        .and_then(|(key, ..)| report.locations.get(key))
        .map_or(case.run.history.thread_at(tick), |it| it.thread);
    let claim =
        in_c(report, thread, tick, (PC.into(), case.run.registers_of(thread, tick)?.pc.to_string(), says));
    Ok(Claim { site, ..claim })
}

fn in_c(report: &AnalysisReport, thread: ThreadId, tick: Tick, (expr, value, says): Fact) -> Claim {
    Claim {
        says: Some(says),
        pid: Some(report.pid),
        thread: Some(thread),
        frame: Some(0),
        language: Some("c".into()),
        ..Claim::new(tick, expr, value)
    }
}

impl SiteState<'_> {
    fn claims(&self, case: &mut Case<'_>) -> Result<Vec<Claim>> {
        let before = match self.key {
            ALLOCATED_AT => self.argument(self.evidence("chunk_size"), "asks for this many bytes"),
            FREED_AT | FIRST_FREE_AT | SECOND_FREE_AT => {
                let pointer = self.address("address").or(self.address("chunk_address"));
                self.argument(pointer.map(|pointer| pointer.0), "frees this pointer")
            }
            CALLED_AT => self.format(case)?,
            USED_AT | OVERFLOW_AT | DETECTED_AT | CRASHED_AT => self.use_of_operand(case)?,
            _ => None,
        };
        let place = || {
            let says = format!("The program reaches the report's {}.", self.key);
            (PC.into(), self.registers.pc.to_string(), says)
        };
        let here = self.claim(self.tick, before.unwrap_or_else(place));
        // The site may be a caller's, such as that of a wrapper or of a getter.
        let is_elsewhere = case.run.site_frame(self.tick)?.1.site != *self.site;
        let mut claims = vec![Claim { site: (!is_elsewhere).then(|| self.site.clone()), ..here }];
        match self.key {
            ALLOCATED_AT => claims.extend(self.handed_out(case)?),
            OVERFLOW_AT => claims.extend(self.smashed_slot(case)?),
            ORIGIN_AT => claims.extend(self.result(case)?),
            _ => {}
        }
        Ok(claims)
    }

    fn claim(&self, tick: Tick, fact: Fact) -> Claim {
        in_c(self.report, self.thread, tick, fact)
    }

    fn evidence<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        T::deserialize(self.report.evidence.get(key)?).ok()
    }

    fn address(&self, key: &str) -> Option<GuestAddr> {
        self.evidence(key)
    }

    fn is_call(&self) -> bool {
        let it = &self.instruction;
        it.is_call() || it.is_syscall() || (it.is_jump() && !it.is_conditional_branch())
    }

    /// The argument of a call that has the value which the report names.
    fn argument(&self, value: Option<u64>, does: &str) -> Option<Fact> {
        let value = value.filter(|_| self.is_call())?;
        let register = Gpr::CALL_ARGUMENTS.into_iter().find(|&register| self.registers[register] == value)?;
        let shown = if self.key == ALLOCATED_AT { value.to_string() } else { format!("{value:#x}") };
        Some((name_of(register), shown, format!("The call at {} {does}.", self.site)))
    }

    fn handed_out(&self, case: &mut Case<'_>) -> Result<Option<Claim>> {
        let (heap, chunk) = (case.heap.clone(), self.address("chunk_address"));
        let mut later =
            heap.records()[heap.before(self.tick).count()..].iter().filter(|it| !it.is_inherited());
        let Some(record) = later.find(|record| Some(record.address) == chunk) else { return Ok(None) };
        let registers = case.run.registers_of(record.allocated.thread, record.returned)?;
        if registers[Gpr::RETURN_VALUE] != record.address.0 {
            return Ok(None);
        }
        let says = format!("{} returns the chunk.", heap.allocator(&record.allocated).name);
        let claim =
            self.claim(record.returned, (name_of(Gpr::RETURN_VALUE), record.address.to_string(), says));
        Ok(Some(Claim { thread: Some(record.allocated.thread), ..claim }))
    }

    fn format(&self, case: &mut Case<'_>) -> Result<Option<Fact>> {
        let is_shown_whole = |text: &String| {
            text.len() < MOST_SHOWN_CHARS
                && text.bytes().all(|byte| byte == b'\n' || (b' '..=b'~').contains(&byte))
                && text.as_bytes().chunk_by(|a, b| a == b).all(|run| run.len() <= LONGEST_RUN)
        };
        let Some(format) = self.evidence("format").filter(is_shown_whole) else { return Ok(None) };
        for register in Gpr::CALL_ARGUMENTS {
            let text = case.run.string(GuestAddr(self.registers[register]), 256, self.tick)?;
            if text == format.as_bytes() {
                let says = format!("The call at {} is given this text as its format.", self.site);
                return Ok(Some((format!("(char *) {}", name_of(register)), format!("{format:?}"), says)));
            }
        }
        Ok(None)
    }

    /// What the instruction divides by, where it jumps, or which memory it touches.
    fn use_of_operand(&self, case: &mut Case<'_>) -> Result<Option<Fact>> {
        let instruction = &self.instruction;
        let is_last = self.tick + 1 >= case.final_tick();
        let (value, does) = if instruction.divides() {
            (self.first_operand(case, self.tick)?, "divides by this")
        } else if instruction.is_return() {
            let address = case.run.word(self.registers.sp(), self.tick)?;
            (Some(format!("*(unsigned long *) ${SP_NAME}")).zip(address), "returns to this address")
        } else if instruction.is_indirect_branch() && is_last {
            (self.first_operand(case, self.tick)?, "jumps to this address")
        } else {
            (None, "")
        };
        if let Some((expression, value)) = value {
            let says = format!("The instruction at {} {does}.", self.site);
            return Ok(Some((expression, format!("{value:#x}"), says)));
        }
        let Some(operand) = self.telling_operand() else { return Ok(None) };
        let address = operand.range(&self.registers).start;
        let within =
            self.address("chunk_address").zip(self.evidence::<u64>("chunk_size")).map(|(chunk, size)| {
                let offset = address.0.wrapping_sub(chunk.0).cast_signed();
                format!(", at offset {offset} of the chunk of {size} bytes")
            });
        let verb = if operand.writes() { "writes to" } else { "reads" };
        let says = format!("The instruction {verb} this address{}.", within.unwrap_or_default());
        Ok(Some((self.address_of(operand), address.to_string(), says)))
    }

    /// Of an instruction's two operands, as in a copy, the one that the report speaks of.
    fn telling_operand(&self) -> Option<&MemoryOperand> {
        let writes = self.evidence::<String>("access").is_none_or(|access| access == "write");
        self.operands().filter(|_| !self.is_call()).min_by_key(|operand| operand.writes() != writes)
    }

    /// The word that an overflow changes, before the write and after it.
    fn smashed_slot(&self, case: &mut Case<'_>) -> Result<Vec<Claim>> {
        let canary = self.address("canary_before").map(|word| (word, "canary"));
        let slot = canary.or(self.address("return_address_before").map(|word| (word, "return address")));
        let Some(((word, name), write)) = slot.zip(self.telling_operand()) else { return Ok(Vec::new()) };
        let searched =
            AddrRange::new(GuestAddr(write.range(&self.registers).start.0 & !7), MOST_SEARCHED_BYTES);
        let (before, after) =
            (case.run.bytes(searched, self.tick)?, case.run.bytes(searched, self.tick + 1)?);
        let mut words = before.as_chunks::<8>().0.iter().zip(after.as_chunks::<8>().0).zip((0..).step_by(8));
        let changed = words.find(|((old, new), _)| old != new && u64::from_le_bytes(**old) == word.0);
        let Some(((_, new), offset)) = changed else { return Ok(Vec::new()) };
        let fact = |value: u64, when: &str| {
            let expression = format!("*(unsigned long *) {}", searched.start + offset);
            (expression, format!("{value:#x}"), format!("This is the {name} {when} that write."))
        };
        Ok(vec![
            self.claim(self.tick, fact(word.0, "before")),
            self.claim(self.tick + 1, fact(u64::from_le_bytes(*new), "after")),
        ])
    }

    /// What the instruction that makes a bad value leaves behind.
    fn result(&self, case: &mut Case<'_>) -> Result<Option<Claim>> {
        if !self.instruction.writes_first_operand() || self.tick >= case.final_tick() {
            return Ok(None);
        }
        let says = format!("The instruction at {} makes this value.", self.site);
        let made = self.first_operand(case, self.tick + 1)?;
        Ok(made.map(|(place, value)| self.claim(self.tick + 1, (place, format!("{value:#x}"), says))))
    }

    /// An expression for the first operand, and its value at `tick`.
    fn first_operand(&self, case: &mut Case<'_>, tick: Tick) -> Result<Option<(String, u64)>> {
        let unsigned = |size| match size {
            1 => Some("unsigned char"),
            2 => Some("unsigned short"),
            4 => Some("unsigned int"),
            8 => Some("unsigned long"),
            _ => None,
        };
        Ok(match (self.instruction.operand(0), self.operands().next()) {
            (Some(Operand::Memory), Some(operand)) => {
                let range = operand.range(&self.registers);
                let place = unsigned(operand.size).map(|name| format!("*({name} *) {}", range.start));
                place.zip(case.run.number(range, tick)?)
            }
            (Some(Operand::Register { word: Word::Gpr(gpr), size, is_high_byte: false }), _) => {
                let value = case.run.registers_of(self.thread, tick)?[gpr] & (u64::MAX >> (64 - 8 * size));
                unsigned(size.into()).map(|name| (format!("({name}) {}", name_of(gpr)), value))
            }
            _ => None,
        })
    }

    /// Its operands in memory, without the rare forms that a sum of registers cannot give.
    fn operands(&self) -> impl Iterator<Item = &MemoryOperand> {
        self.instruction.memory.iter().filter(|operand| operand.is_plain())
    }

    /// An expression for the operand's address, in terms of the registers.
    fn address_of(&self, operand: &MemoryOperand) -> String {
        let term = |(gpr, scale): (Option<Gpr>, u8)| {
            let times = if scale == 1 { String::new() } else { format!(" * {scale}") };
            Some(format!("(unsigned long) {}{times}", name_of(gpr?)))
        };
        let terms = [(operand.base, 1), (operand.index, operand.scale)].into_iter().filter_map(term);
        let (sum, displacement) = match terms.collect::<Vec<_>>().join(" + ") {
            sum if sum.is_empty() => (PC.into(), operand.displacement.wrapping_sub(self.registers.pc.0)),
            sum => (sum, operand.displacement),
        };
        match displacement.cast_signed() {
            0 => sum,
            ..0 => format!("{sum} - {}", displacement.wrapping_neg()),
            _ => format!("{sum} + {displacement}"),
        }
    }
}

fn name_of(register: Gpr) -> String {
    format!("${}", register.name())
}
