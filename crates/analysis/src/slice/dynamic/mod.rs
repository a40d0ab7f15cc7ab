//! The dynamic slice: every earlier step that a failure depended on, and how strongly.
//!
//! A step depends on the steps that made its *operands*, on those that made the *addresses* that it used,
//! and on the *branch* that let it run. Followed without limit, that is most of a run. So each dependence
//! passes on only a share of the step's *weight*, and what has become too light is dropped:
//!
//! ```text
//! if (i >= b->count)      0.9   the branch that let a constant be chosen
//!     return NULL;        1.0   a copy keeps the weight
//! ...
//! printf("%d", *p);       1.0   the failure
//! ```
//!
//! A replay only runs forward, so a `trail` replays the run in `segments`, the last first, and `sweep` reads each
//! from its end. It keeps the registers and bytes whose makers are still to be found in `wants`. `transfer`,
//! `control` and `sources` find those, and `shares` says what each dependence passes on. The result is a `graph`,
//! in which `lineage` follows single values. In a long run only the end is read step by step: from there, `far`
//! jumps to the writes of the heaviest wants.
//!
//! The rest of the run is the control group. `branch_history` knows which branches were new, `value_classes`
//! which values were unusual, and `bystanders` who else handled an object and left a stale field as it was.

mod activations;
mod branch_history;
mod bystanders;
mod control;
mod far;
mod graph;
mod lineage;
mod outline;
mod passing_run;
mod segments;
mod shares;
mod sources;
mod step;
mod sweep;
mod totals;
mod trail;
mod transfer;
mod value_classes;
mod wants;

pub use activations::{ActivationId, Activations};
pub use bystanders::{Bystander, Contact};
pub use far::slice;
pub use graph::{Criterion, Dependence, DynamicSlice, Node, NodeId, NodeKind, Seed};
pub use lineage::Lineage;
pub use passing_run::PassingRun;
pub use shares::LEAST_WEIGHT;
pub use step::Step;
pub use trail::Trail;
pub use value_classes::{ValueClass, fits};
pub(crate) use wants::{ByteMask, low_bytes};
