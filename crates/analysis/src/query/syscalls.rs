//! A row for each system call.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use raconteur_core::model::{Gpr, GuestAddr, Moment, Registers, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::timeline::{Frame, Hit, Probes};
use raconteur_core::trace::{Cause, Ending};
use raconteur_core::{Error, Result};
use syscalls::Sysno;

use super::{Column, Format, Found, Place, Plan, Row, Source, errno_name};
use crate::Run;

pub struct SyscallsSource {
    /// None stands for all.
    numbers: Vec<u64>,
    only_failed: bool,
    plan: Arc<Plan>,
}

impl SyscallsSource {
    /// The words of a row. The six arguments follow.
    pub const NUMBER: usize = 0;
    pub const RESULT: usize = 1;
    pub const COLUMNS: [&str; 3] = ["name", "arguments", "result"];

    pub fn new(names: &[String], only_failed: bool) -> Result<SyscallsSource> {
        let number = |name: &String| match name.parse::<Sysno>() {
            Ok(known) => Ok(known.id() as u64),
            Err(()) => Err(Error::invalid(format!(
                "there is no syscall `{name}`; give the kernel's name, such as `openat`"
            ))),
        };
        let mut plan = Plan::with_own_words(8);
        let formats = [Format::SyscallName, Format::SyscallArguments, Format::SyscallResult];
        plan.columns = formats.map(|format| Column::Compiled(format, SyscallsSource::NUMBER)).into();
        Ok(SyscallsSource {
            numbers: names.iter().map(number).collect::<Result<_>>()?,
            only_failed,
            plan: Arc::new(plan),
        })
    }

    fn add(
        &self,
        (at, registers, frames): (Moment, &Registers, &[Frame]),
        (number, result): (u64, Option<i64>),
        found: &mut Found<'_>,
        symbols: &Symbols,
    ) {
        let is_named = self.numbers.is_empty() || self.numbers.contains(&number);
        if !is_named || (self.only_failed && result.and_then(errno_name).is_none()) {
            return;
        }
        let (pc, callers) = (registers.pc, frames.iter().rev().map(|frame| frame.site));
        let user_pc: GuestAddr =
            found.user_pc(symbols, [pc].into_iter().chain(callers), at.tick).unwrap_or(pc);
        let place =
            found.place((pc.0, user_pc.0), || Place::at(symbols, (pc, user_pc), at.tick, self.plan.clone()));
        let mut row = Row::new(at.tick, at.thread, place);
        row.set(SyscallsSource::NUMBER, number);
        result.into_iter().for_each(|result| row.set(SyscallsSource::RESULT, result.cast_unsigned()));
        (2..).zip(Gpr::SYSCALL_ARGUMENTS).for_each(|(word, argument)| row.set(word, registers[argument]));
        found.add(&row);
    }
}

impl Source for SyscallsSource {
    fn scan(&mut self, run: &mut Run<'_>, ticks: Range<Tick>, found: &mut Found<'_>) -> Result<()> {
        let (symbols, mut about_to_call) = (run.symbols, (Registers::default(), Vec::new()));
        run.scan(
            ticks.clone(),
            &Probes { syscalls: true, stacks: true, ..Probes::default() },
            |hit, context| {
                let (registers, frames) = &mut about_to_call;
                found.has_room(context.tick)?;
                match hit {
                    Hit::Executed { registers: now } => {
                        *registers = *now;
                        context.frames().clone_into(frames);
                    }
                    Hit::Event(event) => {
                        if let Cause::Syscall { number, result, .. } = event.cause {
                            let at = Moment { tick: event.tick, thread: event.thread };
                            self.add((at, registers, frames), (number.into(), Some(result)), found, symbols);
                        }
                    }
                    _ => {}
                }
                ControlFlow::Continue(())
            },
        )?;
        // The call that ends the process or its program never returns, and so is no event.
        let (history, end) = (run.history, run.end());
        let is_last = found.cut.is_none()
            && ticks.end == end
            && matches!(history.ending, Ending::Exited { .. } | Ending::Exec { .. });
        let ends = |registers: &Registers| {
            let last_calls = [Sysno::exit, Sysno::exit_group, Sysno::execve, Sysno::execveat];
            is_last && last_calls.iter().any(|call| call.id() as u64 == registers.syscall_number())
        };
        if let Some(registers) = history.final_registers.filter(ends) {
            let frames = run.undated_calls(end)?;
            self.add(
                (history.moment(end), &registers, &frames),
                (registers.syscall_number(), None),
                found,
                symbols,
            );
        }
        Ok(())
    }
}
