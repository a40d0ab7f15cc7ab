//! One line of a printed stack.

use std::path::Path;

use raconteur_core::model::{GuestAddr, Site, StackFrame};
use raconteur_core::pattern;
use raconteur_core::symbols::demangle;

use super::signature::{function_name, last_path, split_from_path};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PrintedFrame {
    pub address: GuestAddr,
    pub function: Option<String>,
    pub source: Option<(String, u32)>,
    pub column: Option<u32>,
    pub module: Option<(String, u64)>,
    /// Valgrind names a module without the offset in it, and a file without its folder.
    pub is_valgrinds: bool,
}

impl PrintedFrame {
    /// A sanitizer's `#3 0x55d0 in main /src/a.c:11:5`, with its number.
    pub fn numbered(text: &str) -> Option<(usize, PrintedFrame)> {
        let found = pattern!(r"(?:^|\s)#([0-9]+) +(?:0x([0-9a-fA-F]+)(?: +in)? +)?(\S.*)").captures(text)?;
        let address = found.get(2).and_then(|digits| hex(digits.as_str())).unwrap_or_default();
        let frame = PrintedFrame { address: GuestAddr(address), ..PrintedFrame::described(&found[3]) };
        let is_frame = frame.source.is_some() || frame.module.is_some() || address != 0;
        is_frame.then_some((found[1].parse().ok()?, frame))
    }

    /// A function, a source line and a module with an offset, of which any may be missing.
    pub fn described(text: &str) -> PrintedFrame {
        let (rest, frame) = PrintedFrame::ending(text, split_from_path);
        let unplaced =
            pattern!(r"(?:^| )(?:<null>|\(<unknown module>\)|(?:/|[A-Za-z]:[\\/]).*|\S*\.(?:c|cc|cpp|h|o))$");
        frame.in_function(&unplaced.replace(rest.trim_end(), ""))
    }

    /// A source line or a module with an offset, and no function before it.
    pub fn placed(text: &str) -> PrintedFrame {
        PrintedFrame::ending(text, |path| ("", path)).1
    }

    /// The same, at the end of a line that may begin with anything.
    pub fn after_output(text: &str) -> PrintedFrame {
        PrintedFrame::ending(text, |before| ("", last_path(before))).1
    }

    /// What comes before the place that `text` ends with, and that place.
    fn ending(text: &str, split: fn(&str) -> (&str, &str)) -> (&str, PrintedFrame) {
        let mut rest = text.split(" (BuildId: ").next().unwrap_or_default().trim();
        let mut module = None;
        // The path may have brackets of its own, as `Program Files (x86)` has.
        if let Some(found) = pattern!(r"(?:^| )\(((?:[^()]|\([^()]*\))+)\+0x([0-9a-f]+)\)$").captures(rest) {
            module = hex(&found[2]).map(|offset| (found[1].to_owned(), offset));
            rest = rest[..rest.len() - found[0].len()].trim_end();
        }
        // `symbolize_vs_style` writes a line as Visual Studio does.
        let position = pattern!(r"(?::([0-9]+)(?::([0-9]+))?|\(([0-9]+)(?:, ?([0-9]+))?\))$").captures(rest);
        let Some(position) = position else {
            return (rest, PrintedFrame { module, ..PrintedFrame::default() });
        };
        let (before, path) = split(&rest[..rest.len() - position[0].len()]);
        let mut numbers = position.iter().skip(1).flatten().map(|number| number.as_str());
        let place = PrintedFrame::at(path, numbers.next().unwrap_or_default(), numbers.next());
        (before, PrintedFrame { module, ..place })
    }

    /// Rust's `3: 0x55d0 - app::main::h0123456789abcdef`, with its number. The place has a line of its own.
    pub fn of_backtrace(text: &str) -> Option<(usize, PrintedFrame)> {
        let found = pattern!(r"(?:^|\s)([0-9]+): +(?:0x([0-9a-f]+) - )?([A-Za-z_<].*)").captures(text)?;
        let address = found.get(2).and_then(|digits| hex(digits.as_str())).unwrap_or_default();
        let function = (&found[3] != "<unknown>").then(|| demangle(&found[3]));
        let frame = PrintedFrame { address: GuestAddr(address), function, ..PrintedFrame::default() };
        Some((found[1].parse().ok()?, frame))
    }

    /// Valgrind's `by 0x10934B: main (a.c:14)` or `at 0x48417B4: malloc (in /lib/a.so)`.
    pub fn of_valgrind(text: &str) -> Option<PrintedFrame> {
        let found = pattern!(r"^ *(?:at|by) 0x([0-9A-Fa-f]+): (.+)").captures(text)?;
        let described = &found[2];
        // The last bracket that follows a space and has no other open after it.
        let placed = pattern!(r"^(.*) \((in )?((?:[^()]|\([^()]*\))+)\)$").captures(described);
        let frame = match &placed {
            Some(placed) if placed.get(2).is_some() => {
                PrintedFrame { module: Some((placed[3].to_owned(), 0)), ..PrintedFrame::default() }
            }
            Some(placed) => PrintedFrame::placed(&placed[3]),
            None if described == "???" => PrintedFrame::default(),
            None => return None,
        };
        let frame = match placed.as_ref().map_or("", |placed| &placed[1]) {
            "(below main)" => frame.in_function("__libc_start_main"),
            signature => frame.in_function(signature),
        };
        Some(PrintedFrame { address: GuestAddr(hex(&found[1])?), is_valgrinds: true, ..frame })
    }

    pub fn at(path: &str, line: &str, column: Option<&str>) -> PrintedFrame {
        let source = line.parse().ok().filter(|&line| line != 0).map(|line| (path.to_owned(), line));
        let column = column.and_then(|column| column.parse().ok());
        PrintedFrame { source, column, ..PrintedFrame::default() }
    }

    pub fn in_function(self, signature: &str) -> PrintedFrame {
        let signature = pattern!(r"\+0x[0-9a-f]+$").replace(signature.trim(), "");
        let is_known = !["", "<null>", "<unknown>", "??", "???"].contains(&&*signature);
        let is_rust = self.source.as_ref().is_some_and(|(path, _)| path.ends_with(".rs"))
            || pattern!(r"::h[0-9a-f]{16}$|\{closure#").is_match(&signature);
        let name = || if is_rust { demangle(&signature) } else { demangle(&function_name(&signature)) };
        PrintedFrame { function: is_known.then(name), ..self }
    }

    pub fn to_stack_frame(&self, is_user: bool, inlined: bool) -> StackFrame {
        let site = match (&self.source, &self.module) {
            (Some((path, line)), _) => Site::at_line(Path::new(base_name(path)), *line),
            (None, Some((module, offset))) if !self.is_valgrinds => {
                Site::in_module(Path::new(base_name(module)), *offset)
            }
            _ => Site::at_address(self.address),
        };
        StackFrame {
            function: self.function.clone(),
            site,
            path: self.source.as_ref().map(|(path, _)| path.clone()),
            line: self.source.as_ref().map(|&(_, line)| line),
            address: self.address,
            module: self.module.as_ref().map(|(path, _)| base_name(path).to_owned()),
            inlined,
            is_user,
        }
    }
}

/// The log may be from a system with the other separator.
pub fn base_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

pub fn hex(digits: &str) -> Option<u64> {
    u64::from_str_radix(digits, 16).ok()
}
