//! The answers of `why` as one tree. Unfolding a reason asks `why` of it, and its own reasons go below it.

use raconteur_core::model::{Site, Tick};
use raconteur_session::{Reason, ReasonKind, Why};

/// The nodes, each followed by those below it.
#[derive(Debug)]
pub struct WhyTree(pub Vec<WhyNode>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NodeKind {
    #[default]
    Value,
    Branch,
    /// A number that lost bits, or memory that was never set.
    Warning,
    /// It stands for reasons that are not listed.
    Rest,
}

#[derive(Clone, Debug, Default)]
pub struct WhyNode {
    pub depth: usize,
    pub kind: NodeKind,
    pub what: String,
    pub value: Option<String>,
    /// Where the value was made, once that is known, and until then where it was used.
    pub site: Option<Site>,
    pub tick: Tick,
    pub code: Option<String>,
    pub note: Option<String>,
    /// An expression for the value, and the tick at which it holds.
    pub expression: Option<(String, Tick)>,
    /// What to ask `why` about, to unfold it.
    pub id: Option<String>,
    pub is_open: bool,
}

impl WhyNode {
    fn of(reason: Reason, depth: usize, is_cut: bool) -> WhyNode {
        let kind = match reason.kind {
            _ if is_cut => NodeKind::Warning,
            ReasonKind::Uninitialized => NodeKind::Warning,
            ReasonKind::Branch => NodeKind::Branch,
            _ => NodeKind::Value,
        };
        WhyNode {
            depth,
            kind,
            what: reason.what,
            value: Some(reason.value).filter(|value| !value.is_empty()),
            site: reason.made_at.filter(|_| !is_cut).or(Some(reason.site)),
            tick: reason.tick,
            note: reason.note,
            expression: reason.expression.map(|expression| (expression, reason.tick)),
            id: reason.id,
            ..WhyNode::default()
        }
    }
}

impl WhyTree {
    /// `expression` is the one that was asked about, with the tick at which it was.
    pub fn new(why: Why, expression: Option<(String, Tick)>) -> WhyTree {
        let (what, value) = (why.what.clone(), why.value.clone());
        let mut tree = WhyTree(vec![WhyNode { what, value, expression, ..WhyNode::default() }]);
        tree.unfold(0, why);
        tree
    }

    /// The row that is most worth a look: a warning, or else the first reason.
    pub fn likeliest(&self) -> usize {
        self.0.iter().position(|node| node.kind == NodeKind::Warning).unwrap_or(1)
    }

    pub fn unfold(&mut self, index: usize, why: Why) {
        self.fold(index);
        let node = &mut self.0[index];
        // That a value was computed goes without saying when its operands follow.
        let how = (why.how != "computed" && node.kind == NodeKind::Value).then_some(why.how);
        (node.site, node.tick, node.code, node.is_open) = (Some(why.site), why.tick, why.code, true);
        node.note = node.note.take().or(how);
        let depth = node.depth + 1;
        let reasons = why.reasons.into_iter().map(|reason| WhyNode::of(reason, depth, false));
        let what = "perhaps others, which could not be followed".into();
        let rest = why.more.then(|| WhyNode { depth, what, kind: NodeKind::Rest, ..WhyNode::default() });
        // A cut lies anywhere below, so it is listed once, at the top.
        let cuts = why.cuts.into_iter().filter(|_| index == 0).map(|cut| WhyNode::of(cut, depth, true));
        self.0.splice(index + 1..index + 1, reasons.chain(rest).chain(cuts));
    }

    pub fn fold(&mut self, index: usize) {
        let below = self.below(index).count();
        self.0.drain(index + 1..index + 1 + below);
        self.0[index].is_open = false;
    }

    pub fn parent(&self, index: usize) -> Option<usize> {
        self.0[..index].iter().rposition(|node| node.depth < self.0[index].depth)
    }

    /// Whether a later node has the same parent.
    pub fn has_sibling_below(&self, index: usize) -> bool {
        let next = self.0.get(index + 1 + self.below(index).count());
        next.is_some_and(|next| next.depth == self.0[index].depth)
    }

    fn below(&self, index: usize) -> impl Iterator<Item = &WhyNode> {
        let depth = self.0[index].depth;
        self.0[index + 1..].iter().take_while(move |node| node.depth > depth)
    }
}
