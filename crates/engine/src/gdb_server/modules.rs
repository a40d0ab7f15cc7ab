//! The libraries that gdb is told of, and where their thread-local variables lie.
//!
//! Both come from the mappings and the ELF files, and not from the loader's own list, which a memory
//! bug may have overwritten.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use object::read::elf::{ElfFile64, ProgramHeader};
use object::{
    LittleEndian as LE, Object, ObjectSymbol, ObjectSymbolTable, ReadCache, RelocationFlags,
    RelocationTarget, elf,
};
use raconteur_core::Result;
use raconteur_core::model::{AddrRange, GuestAddr, Pid};
use raconteur_core::timeline::Timeline;
use raconteur_core::trace::{Backing, FileId, Mapping, Trace};

use super::link_map::{LinkMapEntry, auxiliary, link_map, r_debug, words};
use super::threads::find_thread;
use crate::worker::Jobs;

/// glibc's thread control block points to a vector with an entry for each module, and the entry
/// before the first holds its length ("ELF Handling For Thread-Local Storage", variant II).
const DTV_POINTER: u64 = 8;
const DTV_ENTRY: u64 = 16;
const NOT_ALLOCATED: u64 = u64::MAX;

type Elf<'a> = ElfFile64<'a, LE, &'a ReadCache<File>>;

pub struct Modules {
    trace: Trace,
    executable: FileId,
    jobs: Jobs,
    headers: RefCell<HashMap<FileId, Option<Rc<Headers>>>>,
}

/// What is needed of a file's program headers. Addresses are those in the file.
struct Headers {
    span: AddrRange,
    dynamic: u64,
    interpreter: Option<PathBuf>,
    /// How far below the thread pointer its thread-local block starts, if it is the executable.
    thread_local_depth: Option<u64>,
}

/// A loaded file. gdb knows it by its start, in place of the address of a `link_map`.
struct ServedModule {
    file: FileId,
    start: GuestAddr,
    bias: u64,
    headers: Rc<Headers>,
}

impl ServedModule {
    fn is_listed_as(&self, entry: &LinkMapEntry) -> bool {
        entry.dynamic.0 == self.bias.wrapping_add(self.headers.dynamic)
    }
}

/// A slot of the GOT that the loader filled in for a module's own thread-local variable.
#[derive(Clone, Copy)]
enum TlsSlot {
    /// It holds the distance from the thread pointer to this offset in the block.
    Distance { offset: u64 },
    /// It holds the module's index in the thread's vector.
    Index,
}

impl Modules {
    pub fn new(trace: Trace, executable: FileId, jobs: Jobs) -> Modules {
        Modules { trace, executable, jobs, headers: RefCell::default() }
    }

    pub fn executable_path(&self) -> Result<&Path> {
        Ok(&self.trace.file(self.executable)?.original)
    }

    /// As in the gdb manual, "Library List Format for SVR4 Targets".
    pub fn library_list(&self) -> Result<String> {
        let (mut main, mut libraries) = (String::new(), String::new());
        // gdb knows a namespace by its `r_debug`, and forgets the loader if we name another.
        let namespace = self.jobs.call(|replayer| Ok(r_debug(replayer)))?.unwrap_or_default();
        // gdb 17 and later find thread-local blocks by counting libraries, so the order is the loader's.
        let (listed, mut named) = (self.link_map()?, self.named()?);
        let place = |module: &ServedModule| listed.iter().position(|entry| module.is_listed_as(entry));
        named.sort_by_key(|(_, module)| place(module).unwrap_or(usize::MAX));
        for (name, ServedModule { file, start, bias, headers }) in named {
            if file == self.executable {
                main = format!(r#" main-lm="{start}""#);
            } else {
                let (name, dynamic) = (xml_text(&name), bias.wrapping_add(headers.dynamic));
                libraries += &format!(
                    r#"<library name="{name}" lm="{start}" l_addr="{bias:#x}" l_ld="{dynamic:#x}" lmid="{namespace}"/>"#
                );
            }
        }
        Ok(format!(r#"<library-list-svr4 version="1.0"{main}>{libraries}</library-list-svr4>"#))
    }

    /// The loaded file that gdb knows by this name: ours, or the loader's if it reads no XML.
    pub fn file_named(&self, path: &Path) -> Result<Option<FileId>> {
        let listed = self.link_map()?.into_iter().find(|entry| entry.name == path);
        let is_meant = |(name, module): &(PathBuf, ServedModule)| {
            Path::new(&*name.to_string_lossy()) == path
                || name == path
                || listed.as_ref().is_some_and(|entry| module.is_listed_as(entry))
        };
        Ok(self.named()?.into_iter().find(is_meant).map(|(_, module)| module.file))
    }

    fn link_map(&self) -> Result<Vec<LinkMapEntry>> {
        self.jobs.call(|replayer| Ok(link_map(replayer)))
    }

    /// Where a thread's copy of a module's thread-local variables starts, if it has one yet. gdb
    /// names the module as `library_list` does, or by its place in the loader's list.
    pub fn thread_local_block(&self, start: GuestAddr, tid: Pid) -> Option<GuestAddr> {
        let thread_pointer = self.jobs.call(move |replayer| {
            Ok(find_thread(replayer, tid).and_then(|thread| replayer.registers(thread)))
        });
        let thread_pointer = GuestAddr(thread_pointer.ok()??.fs_base);
        let modules = self.loaded().ok()?;
        let listed = self.link_map().ok()?.into_iter().find(|entry| entry.address == start);
        // gdb has no name for the only module of a static executable.
        let is_meant = |module: &&ServedModule| {
            module.start == start
                || start.0 == 0 && modules.len() == 1
                || listed.as_ref().is_some_and(|entry| module.is_listed_as(entry))
        };
        let module = modules.iter().find(is_meant).filter(|_| thread_pointer.0 != 0)?;
        if module.file == self.executable {
            return Some(thread_pointer + module.headers.thread_local_depth?.wrapping_neg());
        }
        let (address, slot) = self.parse(module.file, own_slot)?;
        let address = GuestAddr(module.bias) + address;
        self.jobs.call(move |replayer| Ok(follow(replayer, thread_pointer, address, slot))).ok()?
    }

    /// The interpreter keeps the name that the executable gives it: gdb opens it by that name
    /// first, and would unload it, with its breakpoints, if the list called it something else.
    fn named(&self) -> Result<Vec<(PathBuf, ServedModule)>> {
        let interpreter = self.headers(self.executable).and_then(|headers| headers.interpreter.clone());
        let base = self.jobs.call(|replayer| Ok(auxiliary(replayer, libc::AT_BASE)))?;
        let name = |module: ServedModule| match &interpreter {
            Some(name) if base == Some(module.start.0) => Ok((name.clone(), module)),
            _ => Ok((self.trace.file(module.file)?.original.clone(), module)),
        };
        self.loaded()?.into_iter().map(name).collect()
    }

    /// From the top down, which is roughly the order of loading.
    fn loaded(&self) -> Result<Vec<ServedModule>> {
        let mappings = self.jobs.call(|replayer| Ok(replayer.mappings().clone()))?;
        let mut modules = Vec::new();
        let mut covered = GuestAddr(0);
        for mapping in mappings.iter() {
            let (Backing::File { file, offset: 0 }, start) = (mapping.backing, mapping.range.start) else {
                continue;
            };
            let Some(headers) = self.headers(file).filter(|_| start >= covered) else { continue };
            let range = AddrRange::new(start, headers.span.len());
            let bias = start.0.wrapping_sub(headers.span.start.0);
            // Linkers and symbolisers map ELF files too, but only to read them.
            let runs = |part: Mapping| {
                let is_own = matches!(part.backing, Backing::File { file: its, .. } if its == file);
                is_own && part.protection.executable()
            };
            if mappings.within(range).any(runs) {
                covered = range.end;
                modules.push(ServedModule { file, start, bias, headers });
            }
        }
        modules.reverse();
        Ok(modules)
    }

    fn headers(&self, file: FileId) -> Option<Rc<Headers>> {
        let mut known = self.headers.borrow_mut();
        known.entry(file).or_insert_with(|| self.parse(file, read_headers).map(Rc::new)).clone()
    }

    fn parse<T>(&self, file: FileId, read: fn(&Elf<'_>) -> Option<T>) -> Option<T> {
        let data = ReadCache::new(File::open(&self.trace.file(file).ok()?.local).ok()?);
        read(&Elf::parse(&data).ok()?)
    }
}

fn read_headers(file: &Elf<'_>) -> Option<Headers> {
    let of_type = |wanted| file.elf_program_headers().iter().filter(move |h| h.p_type(LE) == wanted);
    let start = GuestAddr(of_type(elf::PT_LOAD).map(|h| h.p_vaddr(LE)).min()?).page_floor();
    let end = of_type(elf::PT_LOAD).map(|h| GuestAddr(h.p_vaddr(LE)) + h.p_memsz(LE)).max()?.page_ceil();
    let interpreter = of_type(elf::PT_INTERP).find_map(|h| h.interpreter(LE, file.data()).ok()?);
    // The block ends at the thread pointer, but keeps its alignment in the file.
    let thread_local_depth = of_type(elf::PT_TLS).find_map(|h| {
        let end = h.p_vaddr(LE).checked_add(h.p_memsz(LE))?;
        Some(end.checked_next_multiple_of(h.p_align(LE).max(1))? - h.p_vaddr(LE))
    });
    Some(Headers {
        span: AddrRange { start, end },
        dynamic: of_type(elf::PT_DYNAMIC).next().map_or(0, |h| h.p_vaddr(LE)),
        interpreter: interpreter.map(|name| OsStr::from_bytes(name).into()),
        thread_local_depth,
    })
}

/// A relocation with no symbol is surely the module's own, so it is preferred.
fn own_slot(file: &Elf<'_>) -> Option<(u64, TlsSlot)> {
    let symbols = file.dynamic_symbol_table()?;
    let slots = file.dynamic_relocations()?.filter_map(|(address, relocation)| {
        let RelocationFlags::Elf { r_type } = relocation.flags() else { return None };
        if r_type != elf::R_X86_64_TPOFF64 && r_type != elf::R_X86_64_DTPMOD64 {
            return None;
        }
        let symbol = match relocation.target() {
            RelocationTarget::Symbol(index) => {
                Some(symbols.symbol_by_index(index).ok().filter(|symbol| !symbol.is_undefined())?.address())
            }
            _ => None,
        };
        let offset = symbol.unwrap_or(0).wrapping_add_signed(relocation.addend());
        let slot =
            if r_type == elf::R_X86_64_TPOFF64 { TlsSlot::Distance { offset } } else { TlsSlot::Index };
        Some((symbol.is_some(), address, slot))
    });
    slots.min_by_key(|&(has_symbol, ..)| has_symbol).map(|(_, address, slot)| (address, slot))
}

fn follow(
    replayer: &dyn Timeline,
    thread_pointer: GuestAddr,
    address: GuestAddr,
    slot: TlsSlot,
) -> Option<GuestAddr> {
    let load = |address| words(replayer, address).map(|[word]| word);
    // Zero: the module has not been relocated yet.
    let value = load(address).filter(|&value| value != 0)?;
    match slot {
        TlsSlot::Distance { offset } => Some(thread_pointer + value.wrapping_sub(offset)),
        TlsSlot::Index => {
            let vector = GuestAddr(load(thread_pointer + DTV_POINTER)?);
            let index =
                Some(value).filter(|&index| Some(index) <= load(vector + DTV_ENTRY.wrapping_neg()))?;
            let block = load(vector + index.wrapping_mul(DTV_ENTRY))?;
            (block != 0 && block != NOT_ALLOCATED).then_some(GuestAddr(block))
        }
    }
}

fn xml_text(path: &Path) -> String {
    let escape = |c: char| match c {
        '&' | '<' | '>' | '"' | '\t' | '\n' | '\r' => format!("&#{};", c as u32),
        _ if c.is_control() => char::REPLACEMENT_CHARACTER.into(),
        _ => c.into(),
    };
    path.to_string_lossy().chars().map(escape).collect()
}
