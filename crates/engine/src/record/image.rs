//! A program that has just been exec'd: giving it a code cache, and logging its first state.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use raconteur_core::model::{AddrRange, GuestAddr, Pid, Registers, ThreadId, Tick};
use raconteur_core::trace::{
    AddressMap, Backing, Cause, Effect, Mapping, ProgramStart, StreamHeader, StreamOrigin,
};

use super::error::{Handled, StopError};
use super::files::{is_x86_64, read_up_to};
use super::scratch::Scratch;
use super::snapshots::Snapshots;
use super::space::{KnownFiles, Space, differences};
use super::supervisor::Supervisor;
use super::task::Task;
use super::{buffered, vdso};
use crate::cache::{self, CodeCache, Uploaded, syscall_gate};
use crate::layout::Area;
use crate::tracee::procfs::{self, KernelMapping};
use crate::tracee::{ProcessMemory, Tracee};
use crate::translate::Mode;

/// How far a stack with no limit is taken to reach.
const UNLIMITED_STACK: u64 = 16 << 30;
/// The kernel's limit on one argument (`MAX_ARG_STRLEN`).
const LONGEST_ARGUMENT: usize = 128 << 10;

impl Supervisor<'_> {
    pub fn start_image(&mut self, tracee: Tracee, origin: StreamOrigin) -> Handled {
        let (space, task) = self.build_image(tracee, origin)?;
        self.spaces.insert(space.stream, space);
        self.adopt(task);
        Ok(())
    }

    /// Starts the stream of a process that is stopped before its first instruction.
    pub fn build_image(&mut self, tracee: Tracee, origin: StreamOrigin) -> Handled<(Box<Space>, Task)> {
        let pid = tracee.0;
        let executable_link = format!("/proc/{pid}/exe");
        let executable_path = fs::read_link(&executable_link).map_err(unreadable)?;
        let executable = File::open(&executable_link).map_err(unreadable)?;
        if !is_x86_64(&executable) {
            return Err(StopError::Unsupported(format!("the 32-bit program {}", executable_path.display())));
        }
        let (registers, mut memory, mappings) =
            (tracee.registers()?, ProcessMemory::open(pid)?, procfs::mappings(pid)?);
        let area = Area::candidates()
            .find(|area| !mappings.iter().any(|mapping| mapping.range.overlaps(area.range())));
        let area = area.ok_or_else(|| {
            StopError::Unsupported("a program that leaves no room for the code cache".into())
        })?;

        let program_break = match self.is_attached() {
            true => self.install_area(tracee, &mut memory, area, false).map_err(|error| match error {
                StopError::Unsupported(_) => {
                    StopError::Unsupported("a new program that cannot be given a code cache".into())
                }
                error => error,
            })?,
            false => self.install_filtered(tracee, &memory, area)?,
        };

        let mut effects = stack_effects(pid, &mappings, &memory, registers.sp());
        let (argv, program) = read_initial_stack(&memory, registers.sp());
        let auxv = program.auxv.clone();
        // The kernel has mapped two files at most: the program and its loader.
        let loader =
            loader_base(&auxv).and_then(|base| mappings.iter().find(|mapping| mapping.range.contains(base)));
        for mapping in &mappings {
            let is_loader =
                loader.is_some_and(|loader| (loader.inode, &loader.name) == (mapping.inode, &mapping.name));
            let file = if is_loader { procfs::open_mapped(pid, mapping) } else { executable.try_clone() };
            effects.extend(self.initial_effects(mapping, file.ok(), &memory)?);
        }
        effects.push(Effect::Registers(Box::new(registers)));
        effects.push(Effect::VectorState(tracee.vector_state()?));
        let executable = self.events.writer.add_file(&executable, &executable_path)?;
        let header = StreamHeader { pid, origin, executable, argv, reserved: area.range() };
        let mut space = self.new_space(header, program, memory, registers)?;
        space.program_break = program_break;
        space.log(&mut self.events, Cause::Start { auxv }, effects)?;
        let task = Task::new(tracee, pid, space.stream, ThreadId::MAIN, registers);
        Ok((space, task))
    }

    /// Gives a process that has our filter its code cache, and gives its program break.
    fn install_filtered(&self, tracee: Tracee, memory: &ProcessMemory, area: Area) -> Handled<GuestAddr> {
        let mask = tracee.swap_signal_mask(u64::MAX)?;
        cache::install(tracee, memory, area, self.cpu.xcr0).map_err(|error| match error.kind() {
            io::ErrorKind::OutOfMemory => {
                StopError::Unsupported("a program whose `ulimit -v` leaves no room for the code cache".into())
            }
            _ => error.into(),
        })?;
        buffered::install_rules(memory, area)?;
        let (program_break, _) = tracee.inject(syscall_gate(area).in_process(), libc::SYS_brk, &[0])?;
        tracee.swap_signal_mask(mask)?;
        Ok(GuestAddr(program_break))
    }

    /// Starts a stream, for a process that has one thread and no mappings so far. An attached one always has a budget,
    /// so that it soon leaves the cache if we are killed.
    pub fn new_space(
        &mut self,
        header: StreamHeader,
        program: ProgramStart,
        memory: ProcessMemory,
        registers: Registers,
    ) -> Handled<Box<Space>> {
        let (pid, area, attached) = (header.pid, Area::at(header.reserved.start), self.is_attached());
        Ok(Box::new(Space {
            stream: self.events.writer.start_stream(header.clone())?,
            header,
            program: program.into(),
            snapshots: Snapshots::new(self.launch.snapshot_period),
            area,
            memory,
            map: AddressMap::default(),
            cache: CodeCache::new(area.region(0), Mode { attached, budget: attached, ..Mode::recording() }),
            uploaded: Uploaded::default(),
            scratch: Scratch::new(area.scratch()),
            program_break: GuestAddr(0),
            tick: Tick::ZERO,
            time: 0,
            known_files: KnownFiles { unreliable: attached, ..KnownFiles::default() },
            current: (ThreadId::MAIN, pid),
            registers,
            at_syscall: false,
            holder: None,
            slice_end: Tick::ZERO,
            members: vec![pid],
            last_thread: ThreadId::MAIN,
            needs_budget: false,
            sharing: false,
            remembered_shared: None,
            changed_files: Default::default(),
            withheld: Default::default(),
            foreign_writes: Vec::new(),
            final_stack: None,
            has_tried_rseq: false,
            has_fork_advice: false,
            is_undumpable: false,
            ending: None,
        }))
    }

    fn initial_effects(
        &mut self,
        mapping: &KernelMapping,
        file: Option<File>,
        memory: &ProcessMemory,
    ) -> Handled<Vec<Effect>> {
        let KernelMapping { range, protection, offset, .. } = *mapping;
        let (backing, on_disk) = match (mapping.name.to_str(), file) {
            (Some("[vdso]"), _) => {
                if !self.is_attached() {
                    vdso::make_it_use_syscalls(memory, range)?;
                }
                (Backing::Vdso, Some(Vec::new()))
            }
            (Some("" | "[heap]"), _) => (Backing::Anonymous, None),
            // The stack is done, and the kernel's other pages serve only the vDSO as it was.
            _ if mapping.inode == 0 => return Ok(Vec::new()),
            // A loader that has no name any more costs its symbols, not the recording.
            (_, None) => (Backing::Data, Some(Vec::new())),
            (_, Some(file)) => {
                // The kernel has zeroed the start of .bss, in the last page that comes from the file.
                let on_disk =
                    protection.writable().then(|| read_up_to(&file, offset, range.len())).transpose()?;
                (Backing::File { file: self.events.writer.add_file(&file, &mapping.name)?, offset }, on_disk)
            }
        };
        let changes = on_disk.map(|on_disk| differences(range.start, &on_disk, &memory.contents(range)));
        Ok([vec![Effect::Map(Mapping { range, protection, backing })], changes.unwrap_or_default()].concat())
    }
}

/// The kernel hides a process from its tracer when it runs a file that its user may not read.
fn unreadable(error: io::Error) -> StopError {
    match error.kind() {
        io::ErrorKind::PermissionDenied => {
            StopError::Unsupported("a program that may be run but not read".into())
        }
        _ => error.into(),
    }
}

/// How far down the limit lets a stack grow from `top`.
pub fn stack_floor(pid: Pid, top: GuestAddr) -> GuestAddr {
    let limit = procfs::limit(pid, "Max stack size").unwrap_or(UNLIMITED_STACK).min(UNLIMITED_STACK);
    GuestAddr(top.0.saturating_sub(limit)).page_floor()
}

/// The main stack, with the room that it may grow into.
pub fn stack_room(pid: Pid, mappings: &[KernelMapping]) -> Option<Mapping> {
    let index = mappings.iter().position(|mapping| mapping.name == Path::new("[stack]"))?;
    let KernelMapping { range: AddrRange { end, .. }, protection, .. } = mappings[index];
    let floor = mappings[..index].last().map_or(0, |below| below.range.end.0);

    let start = stack_floor(pid, end).max(GuestAddr(floor)).min(mappings[index].range.start);
    Some(Mapping { range: AddrRange { start, end }, protection, backing: Backing::Stack })
}

fn stack_effects(pid: Pid, mappings: &[KernelMapping], memory: &ProcessMemory, sp: GuestAddr) -> Vec<Effect> {
    let Some(stack) = stack_room(pid, mappings) else { return Vec::new() };
    let used = AddrRange { start: sp, ..stack.range };
    vec![Effect::Map(stack), Effect::Write { addr: sp, bytes: memory.contents(used) }]
}

/// The arguments, the environment and the auxiliary vector (System V ABI, 3.4.1).
fn read_initial_stack(memory: &ProcessMemory, sp: GuestAddr) -> (Vec<Vec<u8>>, ProgramStart) {
    let mut words = (1..).map_while(|index| memory.read_word(sp + index * 8));
    let mut strings = || -> Vec<_> {
        let pointers = words.by_ref().take_while(|&pointer| pointer != 0);
        pointers.filter_map(|pointer| memory.read_string(GuestAddr(pointer), LONGEST_ARGUMENT)).collect()
    };
    let (argv, environment) = (strings(), strings());
    let mut auxv = Vec::new();
    while let (Some(key), Some(value)) = (words.next(), words.next()) {
        auxv.extend([key, value].map(u64::to_le_bytes).as_flattened());
        if key == libc::AT_NULL {
            break;
        }
    }
    (argv, ProgramStart { auxv, environment })
}

fn loader_base(auxv: &[u8]) -> Option<GuestAddr> {
    let mut entries =
        auxv.as_chunks::<8>().0.as_chunks().0.iter().map(|entry: &[_; 2]| entry.map(u64::from_le_bytes));
    entries.find(|&[key, value]| key == libc::AT_BASE && value != 0).map(|[_, value]| GuestAddr(value))
}
