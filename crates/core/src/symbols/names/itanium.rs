//! The name in a C++ symbol whose template arguments the demangler cannot read.
//!
//! Since clang 18 and gcc 14 a template's constraints and the types of its parameters are mangled too
//! (`Tk`, `Tn`, `Q`), and `cpp_demangle` refuses such a symbol whole. All of that lies among the template
//! arguments and the function's parameters, which the name can do without. So this walks the grammar
//! (Itanium C++ ABI, 5.1) only to find where each part ends, and copies those that make up the name:
//! `_ZN3app4dropITkSt8integraliEEvT_` becomes `_ZN3app4dropEv`.

/// Bounds the recursion, since a symbol may come from any file or log.
const MAX_DEPTH: usize = 200;

/// The operators of an expression that take one operand, and those whose first operand is a type.
const UNARY: [&str; 18] = [
    "ps", "ng", "ad", "de", "co", "nt", "pp", "mm", "sz", "az", "nx", "te", "sp", "tw", "dl", "da", "aw",
    "sZ",
];
const CASTS: [&str; 4] = ["dc", "sc", "cc", "rc"];

pub fn without_arguments(symbol: &str) -> Option<String> {
    let mut walk = Walk { rest: symbol, kept: String::new(), skipping: 0, depth: 0 };
    walk.expect("_Z")?;
    if walk.eat("Th") || walk.eat("Tv") {
        // A thunk's offsets.
        while walk.eat("n") || walk.digits() > 0 && walk.eat("_") {}
    }
    walk.name()?;
    Some(walk.kept + "v")
}

struct Walk<'a> {
    rest: &'a str,
    kept: String,
    /// How many of the parts that it is inside are left out.
    skipping: usize,
    depth: usize,
}

type Part<'a> = fn(&mut Walk<'a>) -> Option<()>;

impl<'a> Walk<'a> {
    fn take(&mut self, length: usize) -> Option<()> {
        let (taken, rest) = self.rest.split_at_checked(length)?;
        self.rest = rest;
        self.keep(taken);
        Some(())
    }

    fn keep(&mut self, text: &str) {
        if self.skipping == 0 {
            self.kept.push_str(text);
        }
    }

    fn at(&self, codes: &[&str]) -> bool {
        codes.iter().any(|code| self.rest.starts_with(code))
    }

    fn at_digit(&self) -> bool {
        self.rest.starts_with(|letter: char| letter.is_ascii_digit())
    }

    fn eat(&mut self, code: &str) -> bool {
        self.at(&[code]) && self.take(code.len()).is_some()
    }

    fn expect(&mut self, code: &str) -> Option<()> {
        self.eat(code).then_some(())
    }

    fn through(&mut self, end: char) -> Option<()> {
        self.take(self.rest.find(end)? + 1)
    }

    fn digits(&mut self) -> usize {
        let count = self.rest.bytes().take_while(u8::is_ascii_digit).count();
        self.take(count);
        count
    }

    fn nested(&mut self, part: Part<'a>) -> Option<()> {
        self.depth += 1;
        (self.depth < MAX_DEPTH).then(|| part(self))??;
        self.depth -= 1;
        Some(())
    }

    fn skip(&mut self, part: Part<'a>) -> Option<()> {
        self.skipping += 1;
        self.nested(part)?;
        self.skipping -= 1;
        Some(())
    }

    /// Any number of parts, and then `end`.
    fn list(&mut self, part: Part<'a>, end: &str) -> Option<()> {
        while !self.eat(end) {
            self.nested(part)?;
        }
        Some(())
    }

    fn identifier(&mut self) -> Option<()> {
        let start = self.rest;
        let length = start[..self.digits()].parse().ok()?;
        self.take(length)
    }

    fn name(&mut self) -> Option<()> {
        if self.eat("N") {
            // `H` marks a member that names its own `this`.
            self.rest = self.rest.trim_start_matches(['H', 'r', 'V', 'K', 'R', 'O']);
            return self.list(Walk::component, "E");
        }
        if !self.eat("Z") {
            self.eat("St");
            return self.component();
        }
        // Something local: its function, itself, and a number that tells it from its namesakes.
        self.nested(Walk::name)?;
        self.parameters()?;
        if self.eat("d") {
            self.through('_')?;
        }
        if !self.eat("s") {
            self.nested(Walk::name)?;
        }
        let after = self.rest.strip_prefix('_').unwrap_or_default();
        match after.bytes().next() {
            Some(b'0'..=b'9') => self.take(2),
            Some(b'_') => self.take(2).and_then(|()| self.through('_')),
            _ => Some(()),
        }
    }

    /// A function's or a lambda's, with the `E` after them.
    fn parameters(&mut self) -> Option<()> {
        while !self.at(&["E"]) {
            self.skip(Walk::argument)?;
        }
        self.keep("v");
        self.expect("E")
    }

    /// One part of a qualified name, with its tags and template arguments.
    fn component(&mut self) -> Option<()> {
        // Friends and names with internal linkage.
        self.rest = self.rest.trim_start_matches(['F', 'L']);
        match *self.rest.as_bytes() {
            [b'0'..=b'9', ..] => self.identifier(),
            [b'M', ..] => self.take(1),
            [b'S', b'a'..=b'z', ..] => self.take(2),
            [b'S', ..] | [b'U', b't', ..] => self.through('_'),
            [b'T', b'L', ..] => self.through('_').and_then(|()| self.through('_')),
            [b'T', ..] => self.through('_'),
            [b'U', b'l', ..] => {
                self.take(2).and_then(|()| self.parameters()).and_then(|()| self.through('_'))
            }
            [b'D', b't' | b'T', ..] => self.take(2).and_then(|()| self.list(Walk::expression, "E")),
            [b'D', b'C', ..] => self.take(2).and_then(|()| self.list(Walk::identifier, "E")),
            [b'C', b'I', ..] => self.take(3).and_then(|()| self.nested(Walk::type_name)),
            [b'c', b'v', b'T', ..] => {
                // The type of a conversion is among the arguments that are left out.
                self.keep("cvDa");
                self.skip(|walk| walk.through('_'))
            }
            [b'c', b'v', ..] => self.take(2).and_then(|()| self.nested(Walk::type_name)),
            [b'l', b'i', ..] => self.take(2).and_then(|()| self.identifier()),
            [b'C' | b'D' | b'a'..=b'z', ..] => self.take(2),
            _ => None,
        }?;
        while self.eat("B") {
            self.identifier()?;
        }
        self.template_arguments()
    }

    fn template_arguments(&mut self) -> Option<()> {
        match self.at(&["I"]) {
            true => self.skip(|walk| walk.take(1).and_then(|()| walk.list(Walk::argument, "E"))),
            false => Some(()),
        }
    }

    /// A template argument, the declaration of its parameter, or a `requires` clause.
    fn argument(&mut self) -> Option<()> {
        match *self.rest.as_bytes() {
            [b'X', ..] => self.take(1).and_then(|()| self.list(Walk::expression, "E")),
            [b'J' | b'I', ..] => self.take(1).and_then(|()| self.list(Walk::argument, "E")),
            [b'L', ..] => self.expression(),
            [b'Q', ..] => self.take(1).and_then(|()| self.expression()),
            [b'T', b'y' | b'p' | b'k' | b'n', ..] => self.take(2),
            [b'T', b't', ..] => self.take(2).and_then(|()| self.list(Walk::argument, "E")),
            _ => self.type_name(),
        }
    }

    fn type_name(&mut self) -> Option<()> {
        let inner = |walk: &mut Self| walk.nested(Walk::type_name);
        match *self.rest.as_bytes() {
            // A reference qualifier, which ends a function's type.
            [b'R' | b'O', b'E', ..] => self.take(1),
            [b'r' | b'V' | b'K' | b'P' | b'R' | b'O' | b'C' | b'G' | b'Y', ..] => {
                self.take(1).and_then(|()| inner(self))
            }
            [b'u', ..] => self.take(1).and_then(|()| self.component()),
            [b'a'..=b'z', ..] => self.take(1),
            [b'U', b'0'..=b'9', ..] => {
                self.take(1).and_then(|()| self.component()).and_then(|()| inner(self))
            }
            [b'F', ..] => self.take(1).and_then(|()| self.list(Walk::type_name, "E")),
            [b'M', ..] => self.take(1).and_then(|()| inner(self)).and_then(|()| inner(self)),
            [b'A', ..] | [b'D', b'v', ..] => {
                self.take(if self.at(&["A"]) { 1 } else { 2 })?;
                self.digits();
                self.list(Walk::expression, "_").and_then(|()| inner(self))
            }
            [b'T', b's' | b'u' | b'e', ..] | [b'D', b'p' | b'o' | b'x' | b'k' | b'K', ..] => {
                self.take(2).and_then(|()| inner(self))
            }
            [b'D', b'O', ..] => {
                self.take(2).and_then(|()| self.list(Walk::expression, "E")).and_then(|()| inner(self))
            }
            [b'D', b'F' | b'B' | b'U', ..] => {
                self.take(2)?;
                self.digits();
                self.take(1)
            }
            [b'D', b'a'..=b's' | b'u', ..] => self.take(2),
            _ => self.name(),
        }
    }

    fn operands(&mut self, count: usize) -> Option<()> {
        (0..count).try_for_each(|_| self.nested(Walk::expression))
    }

    fn expression(&mut self) -> Option<()> {
        if self.at_digit() || self.at(&["T"]) {
            return self.component();
        }
        if self.eat("L_Z") || self.eat("LZ") {
            return self.nested(Walk::name).and_then(|()| self.parameters());
        }
        if self.eat("L") {
            return self.nested(Walk::type_name).and_then(|()| self.through('E'));
        }
        if self.eat("u") {
            return self.identifier().and_then(|()| self.list(Walk::argument, "E"));
        }
        let code = self.rest.get(..2)?;
        self.take(2)?;
        match code {
            "tr" => Some(()),
            "fp" if self.eat("T") => Some(()),
            "fp" => self.through('_'),
            "fL" if self.at_digit() => self.through('_'),
            "fl" | "fr" => self.take(2).and_then(|()| self.operands(1)),
            "fL" | "fR" => self.take(2).and_then(|()| self.operands(2)),
            "pp" | "mm" if self.eat("_") => self.operands(1),
            "gs" => self.operands(1),
            "on" => self.component(),
            "dn" | "ti" | "st" | "at" => self.type_name(),
            "sr" => self.unresolved_name(),
            "cl" | "il" | "pi" => self.list(Walk::expression, "E"),
            "tl" => self.type_name().and_then(|()| self.list(Walk::expression, "E")),
            "sP" => self.list(Walk::argument, "E"),
            "cv" => {
                self.type_name()?;
                if self.eat("_") { self.list(Walk::expression, "E") } else { self.operands(1) }
            }
            "nw" | "na" => {
                self.list(Walk::expression, "_").and_then(|()| self.type_name())?;
                if self.eat("E") { Some(()) } else { self.operands(1) }
            }
            "rq" => self.list(Walk::requirement, "E"),
            "rQ" => self.list(Walk::type_name, "_").and_then(|()| self.list(Walk::requirement, "E")),
            "qu" | "dX" => self.operands(3),
            _ if CASTS.contains(&code) => self.type_name().and_then(|()| self.operands(1)),
            _ if UNARY.contains(&code) => self.operands(1),
            _ => code.starts_with(|letter: char| letter.is_ascii_lowercase()).then(|| self.operands(2))?,
        }
    }

    /// `T::value` or `std::is_integral<T>::value`: a scope, and a name in it.
    fn unresolved_name(&mut self) -> Option<()> {
        match self.at_digit() {
            true => self.list(Walk::component, "E"),
            false => self.nested(Walk::type_name),
        }?;
        self.operands(1)
    }

    fn requirement(&mut self) -> Option<()> {
        if self.eat("T") {
            return self.type_name();
        }
        self.take(1).and_then(|()| self.expression())?;
        self.eat("N");
        if self.eat("R") { self.name() } else { Some(()) }
    }
}
