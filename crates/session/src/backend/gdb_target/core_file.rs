//! Core files (core(5)). gdb reads the memory and the registers; the notes say the rest.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::elf::{self, FileHeader64, PF_R, PF_W, PF_X};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as Le, ReadCache};
use raconteur_core::Result;
use raconteur_core::model::{AddrRange, GuestAddr, Moment, Pid, Signal, ThreadId, Tick};
use raconteur_core::scratch::ScratchDir;
use raconteur_core::trace::Protection;

use super::modules::ListedMapping;
use super::{Files, GdbTarget};
use crate::backend::{Fatal, Inspector, Region};
use crate::gdb::{Command, GdbLaunch};

/// The kernel starts the program break at most this far past the executable.
const BREAK_REACH: u64 = (1 << 30) + (32 << 20);

#[derive(Default)]
struct CoreNotes {
    pid: Option<Pid>,
    /// Of the first thread, which is the one that was struck.
    signal: Option<Signal>,
    fault: Option<GuestAddr>,
    entry: Option<GuestAddr>,
    files: Vec<(AddrRange, u64, PathBuf)>,
    segments: Vec<(AddrRange, Protection)>,
}

impl GdbTarget {
    pub async fn open_core(path: &Path, files: Files) -> Result<GdbTarget> {
        let unusable = |why: &str| invalid!("cannot use {} as a core file: {why}", path.display());
        let core = path.canonicalize().map_err(|error| unusable(&format!("{error}; check the path")))?;
        let notes = CoreNotes::read(&core)
            .ok_or_else(|| unusable("it is cut short, or not of an x86-64 Linux process; get a whole one"))?;
        let files = files.made_absolute()?;
        let original = notes.executable().map(Path::to_owned);
        let executable = files.executable.clone().or_else(|| Some(files.local(original.as_ref()?)));
        let executable = executable.filter(|path| path.is_file()).ok_or_else(|| {
            let name = original.as_deref().unwrap_or(Path::new("which it does not name")).display();
            unusable(&format!("its program, {name}, is not here; give it with --exe"))
        })?;

        // gdb's versions disagree on how a core's path is quoted, so it is given a plain name.
        let linked = ScratchDir::new().and_then(|folder| {
            std::os::unix::fs::symlink(&core, folder.path().join("core")).map(|()| folder)
        });
        let folder = linked.map_err(|error| unusable(&format!("{error}; check TMPDIR")))?;
        let mut inspector = Inspector::start(GdbLaunch { folder: folder.path().into(), live: false }).await?;
        inspector.gdb.run(Command::console_setting("set sysroot", &files.local(Path::new("/")))?).await?;
        inspector.load_executable(&executable).await?;
        inspector.gdb.run(Command::new("-target-select core core")).await?;

        let mut target = GdbTarget::new(inspector, files, Some(folder));
        let (mut threads, current) = target.inspector.threads().await?;
        target.pid = notes.pid.or(threads.first().and_then(|thread| thread.tid)).unwrap_or(Pid(0));
        threads.sort_by_key(|thread| (thread.tid != Some(target.pid), thread.tid));
        for (id, thread) in (1..).map(ThreadId).zip(threads) {
            target.threads.push((id, thread.tid.unwrap_or(target.pid)));
            target.inspector.thread_numbers.insert(id, thread.number);
            if Some(thread.number) == current {
                target.current = id;
            }
        }
        let at = Moment { tick: Tick::ZERO, thread: target.current };
        // A debugger that dumps a healthy process has stopped it with one of these.
        let killer = notes.signal.filter(|signal| ![0, libc::SIGSTOP].contains(&signal.0));
        target.fatal = killer.map(|signal| Fatal { signal, address: notes.fault, at });
        target.set_mappings(notes.mappings(), original.as_deref()).await?;
        Ok(target)
    }
}

impl CoreNotes {
    fn read(path: &Path) -> Option<CoreNotes> {
        let data = &ReadCache::new(File::open(path).ok()?);
        let header = FileHeader64::<Le>::parse(data).ok()?;
        if header.e_type(Le) != elf::ET_CORE || header.e_machine(Le) != elf::EM_X86_64 {
            return None;
        }
        let mut notes = CoreNotes::default();
        for segment in header.program_headers(Le, data).ok()? {
            if segment.p_type(Le) == elf::PT_LOAD {
                let bits = [(PF_R, libc::PROT_READ), (PF_W, libc::PROT_WRITE), (PF_X, libc::PROT_EXEC)];
                let allowed = bits.iter().filter(|&&(flag, _)| segment.p_flags(Le).contains(flag));
                let range = AddrRange::new(GuestAddr(segment.p_vaddr(Le)), segment.p_memsz(Le));
                notes.segments.push((range, Protection(allowed.map(|&(_, bit)| bit as u8).sum())));
            }
            let Some(mut entries) = segment.notes(Le, data).ok()? else { continue };
            while let Some(note) = entries.next().ok()? {
                if note.name() == elf::ELF_NOTE_CORE {
                    notes.take(note.n_type(Le), note.desc())?;
                }
            }
        }
        notes.signal.map(|_| notes)
    }

    /// The offsets are those of `elf_prstatus`, `elf_prpsinfo` and `siginfo_t` on x86-64.
    fn take(&mut self, kind: elf::NoteType, bytes: &[u8]) -> Option<()> {
        let word =
            |index: usize| Some(u64::from_le_bytes(*bytes.get(index.checked_mul(8)?..)?.first_chunk()?));
        let int = |offset: usize| Some(i32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?));
        match kind {
            elf::NT_PRSTATUS if self.signal.is_none() => self.signal = Some(Signal(int(12)? & 0xffff)),
            elf::NT_PRPSINFO => self.pid = Some(Pid(int(24)?)),
            elf::NT_SIGINFO if self.fault.is_none() => {
                // A general protection fault, which is SI_KERNEL, has no address.
                let is_fault = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL].contains(&int(0)?)
                    && (1..libc::SI_KERNEL).contains(&int(8)?);
                self.fault = Some(GuestAddr(word(2)?)).filter(|_| is_fault);
            }
            elf::NT_AUXV => {
                let key = (0..bytes.len() / 8).step_by(2).find(|&index| word(index) == Some(libc::AT_ENTRY));
                self.entry = key.and_then(|index| word(index + 1)).map(GuestAddr);
            }
            elf::NT_FILE => {
                let count = usize::try_from(word(0)?).ok()?;
                let names = bytes.get(count.checked_mul(24)?.checked_add(16)?..)?.split(|&byte| byte == 0);
                for (index, name) in (0..count).map(|entry| 2 + 3 * entry).zip(names) {
                    let range =
                        AddrRange { start: GuestAddr(word(index)?), end: GuestAddr(word(index + 1)?) };
                    let name = name.strip_suffix(b" (deleted)").unwrap_or(name);
                    self.files.push((range, word(index + 2)?, OsStr::from_bytes(name).into()));
                }
            }
            _ => {}
        }
        Some(())
    }

    fn executable(&self) -> Option<&Path> {
        let entry = self.entry?;
        self.files.iter().find(|(range, ..)| range.contains(entry)).map(|(.., path)| path.as_path())
    }

    fn mappings(&self) -> Vec<ListedMapping> {
        let protection = |range: &AddrRange| {
            self.segments.iter().find(|(dumped, _)| dumped.start == range.start).map(|&(_, allowed)| allowed)
        };
        // gdb's own cores have no segment for code that it can read from a file.
        let unchanged = Protection((libc::PROT_READ | libc::PROT_EXEC) as u8);
        let of_file = |&(range, offset, ref path): &(AddrRange, u64, PathBuf)| {
            let protection = protection(&range).unwrap_or(unchanged);
            ListedMapping { region: Region { range, protection, name: Some(path.clone()) }, offset }
        };
        let mut mappings: Vec<ListedMapping> = self.files.iter().map(of_file).collect();
        let program = self.files.iter().filter(|(.., path)| Some(path.as_path()) == self.executable());
        let program_end = program.map(|(range, ..)| range.end).max().unwrap_or_default();
        let is_of_file = |range| self.files.iter().any(|(file, ..)| file.overlaps(range));
        let anonymous = self.segments.iter().filter(|&&(range, _)| !is_of_file(range));
        let break_area = AddrRange::new(program_end, BREAK_REACH);
        let heap =
            anonymous.clone().map(|(range, _)| range.start).filter(|&start| break_area.contains(start)).max();
        for &(range, protection) in anonymous {
            let name = (Some(range.start) == heap).then(|| "[heap]".into());
            mappings.push(ListedMapping { region: Region { range, protection, name }, offset: 0 });
        }
        mappings.sort_by_key(|mapped| mapped.region.range.start);
        mappings
    }
}
