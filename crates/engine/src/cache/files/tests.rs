use std::fs;
use std::os::unix::fs::PermissionsExt;

use object::{Object, ObjectSection};
use raconteur_core::model::{GuestAddr, Pid};
use raconteur_core::symbols::Bytes;
use raconteur_core::trace::AddressMap;

use super::code::{FileCode, Source};
use super::folder::{Folder, Name};
use crate::tracee::ProcessMemory;
use crate::translate::{CodeBuffer, GuestCode, Mode, Relocation, Shift};

const BASE: GuestAddr = GuestAddr(0x7000_0000_0000);

/// For the start of this program's own code.
fn empty(base: GuestAddr, budget: bool) -> FileCode {
    let file = Bytes::map(&std::env::current_exe().unwrap()).unwrap();
    let elf = object::File::parse(&*file).unwrap();
    let start = elf.section_by_name(".text").unwrap().file_range().unwrap().0 as usize;
    let mode = Mode { budget, fast_syscalls: true, ..Mode::default() };
    FileCode::new(Source { file: file.clone(), span: start..start + (256 << 10), base, mode }).unwrap()
}

/// Most offsets are in the middle of an instruction, which brings in rare ones.
fn grown(mut code: FileCode, offsets: std::ops::Range<u32>) -> FileCode {
    let (memory, map) = (ProcessMemory::of_stopped(Pid(0)), AddressMap::default());
    for offset in offsets.step_by(97) {
        let guest = GuestCode { memory: &memory, map: &map, functions: None, shadowed: None };
        code.entry(guest, offset, offset % 2 == 0).unwrap();
    }
    code
}

#[test]
fn relocated_code_is_what_would_have_been_made_in_its_new_place() {
    const PADDING: u32 = 1 << 16;
    const EARLIER_EXITS: usize = 100;
    for budget in [false, true] {
        let (other_base, all) = (GuestAddr(0x5555_1234_5000), 0..256 << 10);
        let first = grown(empty(BASE, budget), all.clone());
        let mut second = empty(other_base, budget);
        second.out.code.resize((second.routines_len + PADDING) as usize, 0);
        (0..EARLIER_EXITS).for_each(|_| second.exits.push([0; 3]));
        second.out.first_exit = EARLIER_EXITS;
        let second = grown(second, all);

        let shift = Shift {
            routines_len: first.routines_len,
            code: PADDING,
            stubs: (EARLIER_EXITS * CodeBuffer::STUB_LEN) as u32,
            program: other_base.0.wrapping_sub(BASE.0),
        };
        let mut moved = first.out.code.clone();
        first.relocations.from(0).for_each(|[it]| Relocation(it).apply(shift, &mut moved, 0));
        let offsets = first.routines_len..moved.len() as u32;
        assert!(offsets.len() > 1 << 20 && moved.len() + PADDING as usize == second.out.code.len());
        for offset in offsets {
            let state = first.state_at(offset, other_base);
            assert_eq!(state, second.state_at(offset + PADDING, other_base));
            assert_eq!(moved[offset as usize], second.out.code[(offset + PADDING) as usize], "{state:x?}");
        }
    }
}

#[test]
fn code_that_is_read_back_grows_as_if_it_had_stayed() {
    let place = tempfile::tempdir().unwrap();
    let (mut folder, name) =
        (Folder::open(place.path().join("new")).unwrap(), Name { source: 1, program: 2 });
    let code = grown(empty(BASE, true), 0..20_000);
    folder.write(name, &code).unwrap();
    let read = empty(BASE, true).read(folder.read(name).unwrap()).unwrap();
    let [code, read] = [code, read].map(|code| grown(code, 50..40_000));
    assert!(code.out.code == read.out.code);
    for offset in 0..code.out.code.len() as u32 {
        assert_eq!(code.state_at(offset, BASE), read.state_at(offset, BASE));
        assert_eq!(code.exit(offset as usize, BASE), read.exit(offset as usize, BASE));
    }
    assert_eq!(folder.smallest_variant(Name { program: 3, ..name }), Some(name));
    assert_eq!(folder.smallest_variant(Name { source: 3, ..name }), None);
}

#[test]
fn a_file_that_is_damaged_misnamed_or_open_to_others_is_not_used() {
    let place = tempfile::tempdir().unwrap();
    let (mut folder, name) = (Folder::open(place.path().into()).unwrap(), Name { source: 1, program: 2 });
    folder.write(name, &grown(empty(BASE, false), 0..1000)).unwrap();
    let path = place.path().read_dir().unwrap().next().unwrap().unwrap().path();
    let whole = fs::read(&path).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for (contents, is_used) in [(&flipped[..], false), (&whole[..99], false), (&[], false), (&whole, true)] {
        fs::write(&path, contents).unwrap();
        assert_eq!(folder.read(name).is_some(), is_used);
    }
    let misnamed = format!("{}3", path.to_str().unwrap().strip_suffix('2').unwrap());
    fs::copy(&path, misnamed).unwrap();
    assert!(folder.read(Name { program: 3, ..name }).is_none());
    fs::set_permissions(&path, fs::Permissions::from_mode(0o666)).unwrap();
    assert!(folder.read(name).is_none());
}
