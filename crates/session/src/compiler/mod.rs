//! Compiles expressions to bytecode for one instruction, so that a replay can compute them with no stop.
//!
//! The debug info says where each variable is at that instruction, and how its type is laid out. With `e` in rdi,
//! `e->hours[2] > 8` becomes "load 4 bytes from rdi + 48, extend the sign, compare with 8". The meanings are
//! those of `eval`: C's promotions, text for `s == "ops"`, and the elements and size of the common containers.
//!
//! Nothing here is an error. What is not understood, a mistake included, is simply not compiled, and gdb then
//! evaluates it or says what is wrong. Of `n > 3 && table["key"] == 1`, the first half still spares gdb the hits
//! at which it is false.
//!
//! A condition may be about two moments, as `$result < n` is. Each side is then captured at its own moment, and
//! the comparison is made later, on the row's words.

mod columns;
mod library;
mod literals;
mod operand;
mod operators;

use raconteur_analysis::query::{Condition, Phase, Plan};
use raconteur_core::model::{Gpr, GuestAddr};
use raconteur_core::symbols::{Language, Location, Scope, Type, Variable};
use raconteur_core::timeline::{Op, Predicate};

use crate::expression::{Dialect, Kind, Node, parse};
pub use literals::type_named;
pub use operand::Operand;
use operand::{When, Word, assemble, choose};

pub struct Compiler<'a> {
    /// With none, only registers, literals and bindings have a meaning.
    scope: Option<Scope<'a>>,
    pub language: Language,
    /// The moment that the scope's names are about.
    phase: Phase,
    /// Expressions that stand for something else, by their text.
    bindings: Vec<(String, Operand<'a>)>,
    pub plan: Plan,
    /// The text that is being compiled.
    source: String,
    /// No part of it has been left out so far.
    is_complete: bool,
}

impl<'a> Compiler<'a> {
    pub fn new(scope: Option<Scope<'a>>, phase: Phase, plan: Plan) -> Compiler<'a> {
        let language = scope.as_ref().map_or(Language::C, |scope| scope.language);
        Compiler {
            scope,
            language,
            phase,
            bindings: Vec::new(),
            plan,
            source: String::new(),
            is_complete: true,
        }
    }

    pub fn bind(&mut self, text: &str, operand: Operand<'a>) {
        self.bindings.push((bare(text), operand));
    }

    /// The type of an expression, if it can be compiled.
    pub fn type_of(&mut self, text: &str) -> Option<Type<'a>> {
        let node = self.parse(text)?;
        Some(self.value(&node)?.type_)
    }

    /// Gives the plan its condition.
    pub fn add_condition(&mut self, text: &str) {
        let truth = self.whole_truth(text);
        let test = assemble(&truth.ops).filter(|_| truth.when == When::At(Phase::Before));
        let code = self.captured(truth).and_then(|ops| assemble(&ops));
        let is_complete = self.is_complete && code.is_some();
        let code = code.or_else(|| assemble(&[Op::Unknown]));
        self.plan.condition = code.map(|code| Condition { code, test, is_complete });
    }

    /// A breakpoint's or a watchpoint's condition. gdb's own compiler knows more names and types, and no floats or
    /// text, so what it has made comes before a part of the condition.
    pub fn predicate(&mut self, text: &str, by_gdb: Option<Predicate>) -> Option<Predicate> {
        let truth = self.whole_truth(text);
        let own = assemble(&truth.ops).filter(|_| truth.ops != [Op::Unknown]);
        if self.is_complete { own.or(by_gdb) } else { by_gdb.or(own) }
    }

    fn parse(&mut self, text: &str) -> Option<Node> {
        self.source = text.to_owned();
        parse(text, if self.language == Language::Rust { Dialect::Rust } else { Dialect::C }).ok()
    }

    fn whole_truth(&mut self, text: &str) -> Word {
        self.is_complete = true;
        match self.parse(text) {
            Some(node) => self.partial_truth(&node),
            None => self.left_out(),
        }
    }

    /// As much of a condition as can be compiled.
    fn partial_truth(&mut self, node: &Node) -> Word {
        let truth = match (&node.kind, &node.operands[..]) {
            (Kind::Binary(operator @ ("&&" | "||")), [left, right]) => {
                let mut sides = [self.partial_truth(left), self.partial_truth(right)];
                sides.sort_by_key(|side| side.ops == [Op::Unknown]);
                let [first, second] = sides;
                if first.ops == [Op::Unknown] { None } else { self.logical(operator, first, second) }
            }
            _ => self.truth(node),
        };
        truth.unwrap_or_else(|| self.left_out())
    }

    fn left_out(&mut self) -> Word {
        self.is_complete = false;
        Word { ops: vec![Op::Unknown], when: When::Always }
    }

    fn logical(&mut self, operator: &str, left: Word, right: Word) -> Option<Word> {
        let (left, right, when) = self.join(left, right)?;
        let ops = match operator {
            "&&" => choose(&left, &right, &[Op::Constant(0)]),
            _ => choose(&left, &[Op::Constant(1)], &right),
        };
        Some(Word { ops, when })
    }

    /// What an expression stands for, with C++'s references followed.
    fn value(&mut self, node: &Node) -> Option<Operand<'a>> {
        let operand = self.operand(node)?;
        if matches!(operand.type_, Type::Reference(_)) { self.target(&operand) } else { Some(operand) }
    }

    fn operand(&mut self, node: &Node) -> Option<Operand<'a>> {
        let text = bare(node.text(&self.source));
        if let Some((_, bound)) = self.bindings.iter().find(|(name, _)| *name == text) {
            return Some(bound.clone());
        }
        match (&node.kind, &node.operands[..]) {
            (Kind::Name(name), _) => self.named(name),
            (Kind::Number, _) => {
                literals::number(node.text(&self.source).trim_matches(['(', ')', ' ']), self.language)
            }
            (Kind::Member { name, .. }, [whole]) => {
                let whole = self.value(whole)?;
                self.member(whole, name)
            }
            (Kind::Index, [sequence, index]) => {
                let (sequence, index) = (self.value(sequence)?, self.value(index)?);
                self.element(sequence, &index)
            }
            (Kind::Call, [Node { kind: Kind::Member { name, .. }, operands, .. }]) => {
                let receiver = self.value(operands.first()?)?;
                self.method(receiver, name)
            }
            (Kind::Unary(operator), [operand]) => self.unary(operator, operand),
            (Kind::Binary(operator), [left, right]) => self.binary(operator, left, right),
            (Kind::Cast, [operand]) => {
                let (before, after) = (node.span.start..operand.span.start, operand.span.end..node.span.end);
                let name =
                    self.source[after].trim_start().strip_prefix("as ").unwrap_or(&self.source[before]);
                let type_ = type_named(name.trim_matches(['(', ')', ' ']))?;
                self.value(operand)?.cast(type_)
            }
            _ => None,
        }
    }

    fn named(&mut self, name: &str) -> Option<Operand<'a>> {
        let when = When::At(self.phase);
        if let Some(register) = name.strip_prefix('$') {
            let (gpr, type_) = literals::register(register)?;
            return Some(Operand { type_, location: Location::Value(vec![Op::Register(gpr)]), when });
        }
        let operand = |Variable { type_, location }| {
            let location: Location = location?;
            let is_constant =
                matches!(&location, Location::Value(ops) if matches!(ops[..], [Op::Constant(_)]));
            Some(Operand { type_, location, when: if is_constant { When::Always } else { when } })
        };
        let Some(scope) = &self.scope else { return literals::keyword(name) };
        if let Some(local) = scope.local(name) {
            return operand(local);
        }
        let global = scope.global(name);
        if let Some(this) = scope.local("this").filter(|_| self.language == Language::Cxx)
            && let Type::Pointer(class) = &this.type_
            && matches!(&**class, Type::Record(class) if class.member(name).is_some())
        {
            return self.member(operand(this)?, name);
        }
        global.map_or_else(|| literals::keyword(name), operand)
    }
}

impl<'a> Operand<'a> {
    /// An object at a fixed address, as it is in one phase.
    pub fn in_memory(type_: Type<'a>, address: GuestAddr, phase: Phase) -> Operand<'a> {
        Operand { type_, location: Location::Memory(vec![Op::Constant(address.0)]), when: When::At(phase) }
    }

    /// What a function returns, if a register holds it (System V ABI, 3.2.3).
    pub fn returned(type_: Type<'a>) -> Option<Operand<'a>> {
        let register = match type_ {
            Type::Integer(_) | Type::Pointer(_) | Type::Reference(_) => Op::Register(Gpr::RETURN_VALUE),
            Type::Float { .. } => Op::Vector(0),
            _ => return None,
        };
        Some(Operand { type_, location: Location::Value(vec![register]), when: When::At(Phase::After) })
    }
}

/// An expression's text with no spaces, and no parentheses around a name.
fn bare(text: &str) -> String {
    let text: String = text.split_whitespace().collect();
    let inside = text.trim_matches(['(', ')']);
    if inside.contains(['(', ')']) { text.clone() } else { inside.to_owned() }
}
