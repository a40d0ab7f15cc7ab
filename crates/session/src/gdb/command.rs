//! What we say to gdb. Only literals, numbers and quoted text can become part of a command, so
//! nothing that a user or a debugged program wrote can start a second one.

use std::fmt::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::error::{GdbError, Result};

/// One line for gdb, less its token.
#[derive(Clone, Debug)]
pub struct Command(String);

impl Command {
    /// An MI command, with any options that are known beforehand.
    pub fn new(literal: &'static str) -> Command {
        Command(literal.to_owned())
    }

    /// A command that only gdb's console has.
    pub fn console(literal: &'static str) -> Command {
        Command::console_bytes(literal.as_bytes())
    }

    /// A console command that splits its arguments into words, here one path.
    pub fn console_on_file(literal: &'static str, path: &Path) -> Command {
        let mut line = format!("{literal} \"").into_bytes();
        for &byte in path.as_os_str().as_bytes() {
            if b"\"\\".contains(&byte) {
                line.push(b'\\');
            }
            line.push(byte);
        }
        line.push(b'"');
        Command::console_bytes(&line)
    }

    /// A console command that takes the rest of its line as one path.
    pub fn console_setting(literal: &'static str, path: &Path) -> Result<Command> {
        let path = path.as_os_str().as_bytes();
        if path.iter().any(u8::is_ascii_control) {
            return Err(GdbError::UnsafeText(
                "gdb cannot use a path that holds a control character; rename it",
            ));
        }
        Ok(Command::console_bytes(&[literal.as_bytes(), b" ", path].concat()))
    }

    /// A console command that takes the rest of its line as a location and an expression there.
    pub fn console_at(literal: &'static str, location: &UserText, expression: &UserText) -> Command {
        Command::console_bytes(format!("{literal} -at {}, {}", location.0, expression.0).as_bytes())
    }

    /// A console command that takes the rest of its line as an expression.
    pub fn console_on_expression(literal: &'static str, expression: &UserText) -> Command {
        Command::console_bytes(format!("{literal} ({})", expression.0).as_bytes())
    }

    /// Runs a line of Python in which `folder` is the given path.
    pub fn python_with_folder(literal: &'static str, folder: &Path) -> Command {
        let bytes = folder.as_os_str().as_bytes();
        let line = format!("python import os; folder = os.fsdecode(bytes({bytes:?})); {literal}");
        Command::console_bytes(line.as_bytes())
    }

    fn console_bytes(line: &[u8]) -> Command {
        Command(format!("-interpreter-exec console {}", quote(line)))
    }

    /// Ends an `-interpreter-exec` with a console command that takes the rest of its line as an expression.
    pub fn console_with_text(self, literal: &'static str, text: &UserText) -> Command {
        self.then_console(&format!("{literal} {}", text.0))
    }

    /// The same for JSON, which is one line whatever it holds.
    pub fn console_with_json(self, literal: &'static str, json: &serde_json::Value) -> Command {
        self.then_console(&format!("{literal} {json}"))
    }

    fn then_console(self, line: &str) -> Command {
        Command(format!("{} console {}", self.0, quote(line.as_bytes())))
    }

    pub fn word(self, literal: &'static str) -> Command {
        Command(format!("{} {literal}", self.0))
    }

    pub fn number(self, number: u64) -> Command {
        Command(format!("{} {number}", self.0))
    }

    pub fn text(self, text: &UserText) -> Command {
        Command(format!("{} {}", self.0, quote(text.0.as_bytes())))
    }

    /// For the commands that gdb passes on to its console unparsed, where quotes would be kept.
    /// `name` may hold only what a host, a port or a plain file name needs.
    pub fn bare(self, name: &str) -> Result<Command> {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte);
        if name.is_empty() || name.starts_with('-') || !name.bytes().all(plain) {
            return Err(GdbError::UnsafeText("an address is HOST:PORT, such as localhost:1234"));
        }
        Ok(Command(format!("{} {name}", self.0)))
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// An expression or a location that gdb may parse.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UserText(String);

impl UserText {
    const MAX_BYTES: usize = 4096;

    pub fn new(text: &str) -> Result<UserText> {
        let text = text.trim();
        let problem = if text.is_empty() {
            "the expression is empty; give one, such as a variable's name"
        } else if text.len() > UserText::MAX_BYTES {
            "the expression is over the limit of 4096 bytes; shorten it"
        } else if text.chars().any(|c| c.is_control() && c != '\t') {
            "an expression or location is one line with no control characters; remove them"
        } else if text.contains("$_shell") {
            "`$_shell` is not available: expressions only look at the program"
        } else {
            return Ok(UserText(text.to_owned()));
        };
        Err(GdbError::UnsafeText(problem))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// A C string of printable ASCII.
pub(super) fn quote(bytes: &[u8]) -> String {
    let mut quoted = String::from('"');
    for &byte in bytes {
        match byte {
            b'"' | b'\\' => quoted.extend(['\\', byte.into()]),
            b' '..=b'~' => quoted.push(byte.into()),
            _ => _ = write!(quoted, "\\{byte:03o}"),
        }
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_could_do_more_than_look_is_refused() {
        for text in ["", "1\nshell id", "1\r2", "a\0b", "$_shell(\"id\")", &"x".repeat(5000)] {
            assert!(UserText::new(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn quotes_and_other_letters_stay_inside_one_argument() {
        let command = Command::new("-x").text(&UserText::new(r#"é" `a` \"#).unwrap());
        assert_eq!(command.to_string(), r#"-x "\303\251\" `a` \\""#);
    }

    #[test]
    fn an_address_cannot_be_a_pipe_to_a_command() {
        assert!(Command::new("-target-select remote").bare("| id").is_err());
        assert!(Command::new("-target-select remote").bare("[::1]:1234").is_ok());
    }
}
