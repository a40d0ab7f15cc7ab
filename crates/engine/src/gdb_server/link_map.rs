//! The dynamic loader's own list of what it has loaded, as `<link.h>` lays it out.
//!
//! It lies in the program's memory, where a bug may have damaged it, so it never decides what is
//! loaded. It gives the names, addresses and order that gdb takes from it and expects us to share.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use object::elf;
use raconteur_core::model::GuestAddr;
use raconteur_core::timeline::Timeline;

/// Ends the walk of a list that damage has made endless.
const MOST_ENTRIES: usize = 1 << 14;
const PROGRAM_HEADER_LEN: u64 = size_of::<libc::Elf64_Phdr>() as u64;

/// One `struct link_map`.
#[derive(Clone, Debug)]
pub struct LinkMapEntry {
    pub address: GuestAddr,
    /// As the program asked for it: it may be relative, or lead through symbolic links.
    pub name: PathBuf,
    /// The module's dynamic section.
    pub dynamic: GuestAddr,
    pub is_interpreter: bool,
}

/// The value of one entry of the auxiliary vector (getauxval(3)).
pub fn auxiliary(replay: &dyn Timeline, key: u64) -> Option<u64> {
    let words: Vec<u64> = replay.auxv().as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
    words.as_chunks().0.iter().find(|[its, _]| *its == key).map(|&[_, value]| value)
}

/// The address of `struct r_debug`, once the loader has put it in the executable's `DT_DEBUG`.
pub fn r_debug(replay: &dyn Timeline) -> Option<GuestAddr> {
    let headers = GuestAddr(auxiliary(replay, libc::AT_PHDR)?);
    let count = auxiliary(replay, libc::AT_PHNUM)?.min(u16::MAX.into());
    let address_of = |wanted: elf::ProgramType| {
        let mut all = (0..count).map_while(|index| words(replay, headers + index * PROGRAM_HEADER_LEN));
        all.find(|&[kind, _, _]| kind as u32 == wanted.0).map(|[_, _, address]| address)
    };
    let dynamic = headers + address_of(elf::PT_DYNAMIC)?.wrapping_sub(address_of(elf::PT_PHDR)?);
    let tags = (0..MOST_ENTRIES as u64).map_while(|index| words(replay, dynamic + index * 16));
    let [_, address] =
        tags.take_while(|&[tag, _]| tag != 0).find(|&[tag, _]| tag == elf::DT_DEBUG.0 as u64)?;
    (address != 0).then_some(GuestAddr(address))
}

/// The executable first, then the libraries in the order in which they were loaded.
pub fn link_map(replay: &dyn Timeline) -> Vec<LinkMapEntry> {
    let first = r_debug(replay).and_then(|r_debug| words(replay, r_debug)).map(|[_version, first]| first);
    let (mut entries, mut address, mut before) = (Vec::new(), first.unwrap_or(0), 0);
    while entries.len() < MOST_ENTRIES
        && let Some([bias, name, dynamic, next, previous]) = words(replay, GuestAddr(address))
        && previous == before
    {
        entries.push(LinkMapEntry {
            address: GuestAddr(address),
            name: path_at(replay, GuestAddr(name)),
            dynamic: GuestAddr(dynamic),
            is_interpreter: bias != 0 && auxiliary(replay, libc::AT_BASE) == Some(bias),
        });
        (before, address) = (address, next);
    }
    entries
}

/// The `N` 64-bit words at `address`, if all can be read.
pub fn words<const N: usize>(replay: &dyn Timeline, address: GuestAddr) -> Option<[u64; N]> {
    let mut bytes = [[0; 8]; N];
    (replay.read_memory(address, bytes.as_flattened_mut()) == N * 8).then(|| bytes.map(u64::from_le_bytes))
}

fn path_at(replay: &dyn Timeline, address: GuestAddr) -> PathBuf {
    let mut bytes = [0; libc::PATH_MAX as usize];
    let len = replay.read_memory(address, &mut bytes);
    OsStr::from_bytes(bytes[..len].split(|&byte| byte == 0).next().unwrap_or_default()).into()
}
