//! The integration tests. They are one binary, because linking is slow.

#![allow(clippy::unwrap_used, dead_code)]

mod acceptance;
mod bad_input;
mod causes;
mod claims;
mod commands;
mod coverage;
mod debug_info;
mod durability;
mod endings;
mod keeping;
mod keys;
mod lessons;
mod library;
mod logs;
mod mcp;
mod operations;
mod passing_run;
mod plain_runs;
mod programs;
mod real_software;
mod reporting;
mod reports;
mod sarif;
mod schemas;
mod serve;
mod shadow_memory;
mod support;
mod suspects;
mod swe_agent;
mod triage;
mod ui;
mod ui_questions;
mod ui_without_past;
mod wrappers;
