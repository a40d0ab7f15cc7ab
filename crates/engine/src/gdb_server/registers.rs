//! The registers that gdb is shown: one list gives both the target description and the `g` packet
//! (gdb manual, "i386 Features").

use std::fmt::Write;

use gdbstub::arch::Arch;
use raconteur_core::model::{Gpr, Registers};

use RegisterValue::{General, Integer, Saved, TagWord};

// Offsets in a standard XSAVE area (Intel SDM, volume 1, 13.4).
const FCW: usize = 0;
const FSW: usize = 2;
const ABRIDGED_FTW: usize = 4;
const FOP: usize = 6;
const FIP: usize = 8;
const FDP: usize = 16;
const MXCSR: usize = 24;
const ST: usize = 32;
const XMM: usize = 160;
const XSTATE_BV: usize = 512;
const YMM_HIGH: usize = 576;
const OPMASK: usize = 1088;
const ZMM_HIGH: usize = 1152;
const ZMM_16_TO_31: usize = 1664;
const XSAVE_LEN: usize = 2688;

/// The bits of XCR0 and of XSTATE_BV, with the bytes that each stands for.
const COMPONENTS: [(u32, usize, usize); 7] = [
    (0, FCW, MXCSR),
    (0, ST, XMM),
    (1, XMM, XMM + 16 * 16),
    (2, YMM_HIGH, YMM_HIGH + 16 * 16),
    (5, OPMASK, ZMM_HIGH),
    (6, ZMM_HIGH, ZMM_16_TO_31),
    (7, ZMM_16_TO_31, XSAVE_LEN),
];
const XCR0_AVX: u64 = 1 << 2;
const XCR0_AVX512: u64 = 0b111 << 5;
const INITIAL_FCW: u16 = 0x37f;

const USER_CS: u64 = 0x33;
const USER_SS: u64 = 0x2b;

/// The names of a register's bits, from the lowest. A dash has none.
const FLAGS: [(&str, &str); 2] = [
    ("i386_eflags", "CF - PF - AF - ZF SF TF IF DF OF - - - - - - AC - - ID"),
    ("i386_mxcsr", "IE DE ZE OE UE PE DAZ IM DM ZM OM UM PM - - FZ"),
];

/// The views of a 128-bit register, as gdb names them on a live process.
const VECTOR_VIEWS: [(&str, &str, u32); 6] = [
    ("v4_float", "ieee_single", 4),
    ("v2_double", "ieee_double", 2),
    ("v16_int8", "int8", 16),
    ("v8_int16", "int16", 8),
    ("v4_int32", "int32", 4),
    ("v2_int64", "int64", 2),
];

pub enum X86_64 {}

impl Arch for X86_64 {
    type Usize = u64;
    type Registers = GdbRegisters;
    type BreakpointKind = usize;
    type RegId = ();
}

/// The bytes of a `g` packet. `None` is unavailable.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GdbRegisters {
    pc: u64,
    bytes: Vec<Option<u8>>,
}

impl gdbstub::arch::Registers for GdbRegisters {
    type ProgramCounter = u64;

    fn pc(&self) -> u64 {
        self.pc
    }

    fn gdb_serialize(&self, write_byte: impl FnMut(Option<u8>)) {
        self.bytes.iter().copied().for_each(write_byte);
    }

    /// An error here would end the connection. The write is refused afterwards.
    fn gdb_deserialize(&mut self, _: &[u8]) -> Result<(), ()> {
        Ok(())
    }
}

struct Register {
    name: String,
    len: usize,
    kind: &'static str,
    value: RegisterValue,
}

#[derive(Clone, Copy)]
enum RegisterValue {
    General(Gpr),
    Integer(fn(&Registers) -> u64),
    /// This many bytes at this offset of the XSAVE area, widened with zeros.
    Saved(usize, usize),
    TagWord,
}

/// The registers of the processor that the program was shown.
pub struct RegisterLayout(Vec<(&'static str, Vec<Register>)>);

impl RegisterLayout {
    /// What gdb assumes on Linux when it cannot read a description: all that comes before AVX.
    pub fn assumed() -> RegisterLayout {
        RegisterLayout::new(0)
    }

    pub fn new(xcr0: u64) -> RegisterLayout {
        let integer = |name: &str, read| Register::new(name, 8, "int", Integer(read));
        let mut sse = series("xmm#", 0..16, 16, "vec128", XMM, 16);
        sse.push(Register::new("mxcsr", 4, "i386_mxcsr", Saved(MXCSR, 4)));
        let mut features = vec![
            ("core", core()),
            ("sse", sse),
            ("linux", vec![integer("orig_rax", |_| u64::MAX)]),
            ("segments", vec![integer("fs_base", |r| r.fs_base), integer("gs_base", |r| r.gs_base)]),
        ];
        if xcr0 & XCR0_AVX != 0 {
            features.push(("avx", series("ymm#h", 0..16, 16, "uint128", YMM_HIGH, 16)));
        }
        if xcr0 & XCR0_AVX512 == XCR0_AVX512 {
            let groups = [
                series("xmm#", 16..32, 16, "vec128", ZMM_16_TO_31, 64),
                series("ymm#h", 16..32, 16, "uint128", ZMM_16_TO_31 + 16, 64),
                series("k#", 0..8, 8, "uint64", OPMASK, 8),
                series("zmm#h", 0..16, 32, "v2ui128", ZMM_HIGH, 32),
                series("zmm#h", 16..32, 32, "v2ui128", ZMM_16_TO_31 + 32, 64),
            ];
            features.push(("avx512", groups.into_iter().flatten().collect()));
        }
        RegisterLayout(features)
    }

    pub fn description(&self) -> String {
        let mut xml = String::from(
            r#"<?xml version="1.0"?><!DOCTYPE target SYSTEM "gdb-target.dtd"><target version="1.0">"#,
        );
        xml += "<architecture>i386:x86-64</architecture><osabi>GNU/Linux</osabi>";
        for (feature, registers) in &self.0 {
            let _ = write!(xml, r#"<feature name="org.gnu.gdb.i386.{feature}">{}"#, types());
            for Register { name, len, kind, .. } in registers {
                let _ = write!(xml, r#"<reg name="{name}" bitsize="{}" type="{kind}"/>"#, len * 8);
            }
            xml += "</feature>";
        }
        xml + "</target>"
    }

    /// Without the vector state, its registers are unavailable.
    pub fn fill(&self, registers: &Registers, vector_state: Option<Vec<u8>>) -> GdbRegisters {
        let saved = vector_state.map(with_initial_values);
        let mut bytes = Vec::new();
        for register in self.0.iter().flat_map(|(_, registers)| registers) {
            let known = match register.value {
                General(gpr) => Some(registers[gpr].to_le_bytes().to_vec()),
                Integer(read) => Some(read(registers).to_le_bytes().to_vec()),
                Saved(offset, len) => saved.as_ref().map(|area| area[offset..offset + len].to_vec()),
                TagWord => saved.as_ref().map(|area| tag_word(area).to_le_bytes().to_vec()),
            };
            let byte = |index| known.as_ref().map(|value| value.get(index).copied().unwrap_or(0));
            bytes.extend((0..register.len).map(byte));
        }
        GdbRegisters { pc: registers.pc.0, bytes }
    }
}

impl Register {
    fn new(name: &str, len: usize, kind: &'static str, value: RegisterValue) -> Register {
        Register { name: name.to_owned(), len, kind, value }
    }
}

/// Registers that lie `stride` bytes apart. `#` in the pattern stands for the number.
fn series(
    pattern: &str,
    numbers: std::ops::Range<usize>,
    len: usize,
    kind: &'static str,
    offset: usize,
    stride: usize,
) -> Vec<Register> {
    let register = |(index, number): (usize, usize)| {
        let name = pattern.replace('#', &number.to_string());
        Register::new(&name, len, kind, Saved(offset + index * stride, len))
    };
    numbers.enumerate().map(register).collect()
}

fn core() -> Vec<Register> {
    let general = Gpr::BY_GDB_NUMBER.map(|gpr| {
        let kind = if matches!(gpr, Gpr::Rbp | Gpr::Rsp) { "data_ptr" } else { "int64" };
        Register::new(gpr.name(), 8, kind, General(gpr))
    });
    let mut registers = Vec::from(general);
    registers.extend([
        Register::new("rip", 8, "code_ptr", Integer(|r| r.pc.0)),
        Register::new("eflags", 4, "i386_eflags", Integer(|r| r.flags)),
        Register::new("cs", 4, "int32", Integer(|_| USER_CS)),
        Register::new("ss", 4, "int32", Integer(|_| USER_SS)),
    ]);
    registers.extend(["ds", "es", "fs", "gs"].map(|name| Register::new(name, 4, "int32", Integer(|_| 0))));
    registers.extend(series("st#", 0..8, 10, "i387_ext", ST, 16));
    let control = [
        ("fctrl", Saved(FCW, 2)),
        ("fstat", Saved(FSW, 2)),
        ("ftag", TagWord),
        ("fiseg", Saved(FIP + 4, 4)),
        ("fioff", Saved(FIP, 4)),
        ("foseg", Saved(FDP + 4, 4)),
        ("fooff", Saved(FDP, 4)),
        ("fop", Saved(FOP, 2)),
    ];
    registers.extend(control.map(|(name, value)| Register::new(name, 4, "int", value)));
    registers
}

/// A type is known only within the feature that defines it, so each feature gets them all.
fn types() -> String {
    let flags = FLAGS.map(|(id, names)| {
        let bits = names.split(' ').enumerate().filter(|&(_, name)| name != "-");
        let fields = bits.map(|(bit, name)| format!(r#"<field name="{name}" start="{bit}" end="{bit}"/>"#));
        format!(r#"<flags id="{id}" size="4">{}</flags>"#, fields.collect::<String>())
    });
    let vectors = VECTOR_VIEWS
        .map(|(name, unit, count)| format!(r#"<vector id="{name}" type="{unit}" count="{count}"/>"#));
    let views = VECTOR_VIEWS.map(|(name, ..)| format!(r#"<field name="{name}" type="{name}"/>"#));
    format!(
        r#"{}{}<vector id="v2ui128" type="uint128" count="2"/><union id="vec128">{}<field name="uint128" type="uint128"/></union>"#,
        flags.concat(),
        vectors.concat(),
        views.concat(),
    )
}

/// XSAVE skips a component that is in its initial state, and leaves stale bytes there.
fn with_initial_values(mut area: Vec<u8>) -> Vec<u8> {
    let in_use = area.get(XSTATE_BV).copied().unwrap_or(0b11);
    area.resize(XSAVE_LEN, 0);
    for (_, start, end) in COMPONENTS.into_iter().filter(|(bit, ..)| in_use >> bit & 1 == 0) {
        area[start..end].fill(0);
    }
    if in_use & 1 == 0 {
        area[FCW..FSW].copy_from_slice(&INITIAL_FCW.to_le_bytes());
    }
    area
}

/// FXSAVE keeps one bit of each x87 tag; the other follows from the value (Intel SDM, FXSAVE).
fn tag_word(area: &[u8]) -> u16 {
    let top = usize::from(area[FSW + 1] >> 3 & 7);
    let tag = |physical: usize| {
        let value = &area[ST + (physical + 8 - top) % 8 * 16..][..10];
        let exponent = u16::from_le_bytes([value[8], value[9]]) & 0x7fff;
        match exponent {
            _ if area[ABRIDGED_FTW] >> physical & 1 == 0 => 0b11,
            0 if value[..8] == [0; 8] => 0b01,
            1..0x7fff if value[7] & 0x80 != 0 => 0b00,
            _ => 0b10,
        }
    };
    (0..8).fold(0, |word, physical| word | tag(physical) << (2 * physical))
}
