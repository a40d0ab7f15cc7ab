//! Forwards to plain functions, for callers that still name them as methods.
#![allow(dead_code)]

use std::ops::Range;

use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, Tick};
use raconteur_core::trace::{Channel, HandledSignal};

use crate::panics::{Panic, PanicText};
use crate::printed::{Printed, WriteCall};
use crate::{Run, executions, failed_tests, fatal_signal, panics, printed};

impl Run<'_> {
    pub fn printed(&mut self, channel: Channel, since: Tick) -> Result<Printed> {
        printed::printed(self, channel, since)
    }
    pub fn last_words(&mut self, since: Tick) -> Result<Option<String>> {
        printed::last_words(self, since)
    }
    pub fn write_calls(&mut self, since: Tick) -> Result<Vec<WriteCall>> {
        printed::write_calls(self, since)
    }
    pub fn copy_written(&mut self, calls: &[WriteCall]) -> Result<Printed> {
        printed::copy_written(self, calls)
    }
    pub fn panics(&mut self, before: Tick) -> Result<Vec<Panic>> {
        panics::panics(self, before)
    }
    pub fn is_told_by(&mut self, panic: &Panic, text: &PanicText) -> Result<bool> {
        panics::is_told_by(self, panic, text)
    }
    pub fn fatal_handled_signal(&mut self) -> Result<Option<(HandledSignal, bool)>> {
        fatal_signal::fatal_handled_signal(self)
    }
    pub fn failed_tests(&mut self) -> Result<Vec<failed_tests::FailedTest>> {
        failed_tests::failed_tests(self)
    }
    pub fn entries(
        &mut self,
        functions: &[GuestAddr],
        ticks: Range<Tick>,
    ) -> Result<Vec<executions::FunctionEntry>> {
        executions::entries(self, functions, ticks)
    }
}
