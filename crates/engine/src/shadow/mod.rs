//! Shadow memory inside the replayed process.
//!
//! To judge an access one must know where its pointer came from, and to judge a branch, whether its operands were
//! ever set. Following every instruction in the supervisor tells both, but is far too slow for a long run. So each
//! register and each byte of memory has a *shadow* of its own size in the process, and translated code moves shadows
//! just as the program moves values. The shadow of an address is one page on from it, XOR a *key*.
//!
//! | shadow | the value is |
//! |---|---|
//! | 0 | a plain number |
//! | a byte with its top bit set | unset, in that byte |
//! | a *tag*: 8 bytes with no top bit | a pointer that was made from one *object*: a chunk, or a variable's address |
//! | anything else | a plain number, mixed from pointers |
//!
//! A tag's low half is the object's place in a table of bounds, and its high half is a *seal* that is computed from
//! the low half, so a torn or mixed tag names no object. A sum or a difference has the XOR of its operands' shadows:
//!
//! ```text
//! p + 8          p's tag
//! q - p          mixed; or 0, if they are of one object
//! p + (q - p)    q's tag, which is right: so a program moves its pointers after `realloc`
//! ```
//!
//! The *fast path* of an access looks its pointer's tag up, and compares the address with the bounds. Anything else
//! goes to the `routines`, which log what may be wrong:
//!
//! - A freed chunk has empty bounds. The heap's history is known beforehand, so a *feed* of its changes is written
//!   ahead, and is applied whenever an allocator returns.
//! - With no tag, the address is looked up in the *marks*, a byte for each byte, which tell freed chunks and the
//!   edges of live ones.
//! - A variable has no known bounds. Its accesses are joined into spans, which are read out at the end. A call puts
//!   a serial number in the shadow of its return address, and a local's seal includes that, so a return breaks it.
//!
//! `translate::shadowing` emits the code, and `replay::shadowed` runs it.

mod placement;
mod records;
pub mod routines;
pub mod state;

pub use placement::Placement;
pub use records::{feed_entry, hit_of, operand_code, spans_in, tag_of, usage_code};
