//! Sockets, with their addresses, options and control messages.

use std::ops::Range;

use raconteur_core::model::{AddrRange, GuestAddr};
use syscalls::Sysno::{self, *};

use super::builder::{CallBuilder, INT, TIMESPEC};
use super::call::{BufferField, Count, DataSource, Extent, Plan, When};

// The fields of `struct msghdr`, and the one that `struct mmsghdr` adds.
const NAME: u64 = 0;
const NAME_LEN: Range<u64> = 8..12;
const IOV: u64 = 16;
const IOV_LEN: u64 = 24;
const CONTROL: u64 = 32;
const CONTROL_LEN: Range<u64> = 40..48;
const FLAGS: Range<u64> = 48..52;
const MESSAGE_LEN: Range<u64> = 56..60;
const MSGHDR: u64 = 56;
const MMSGHDR: u64 = 64;
/// The kernel handles no more messages in one call.
const MAX_MESSAGES: u64 = 1024;

/// `struct sockaddr_storage`.
const LONGEST_ADDRESS: u64 = 128;
/// `SO_PEERGROUPS`, of a user with 65,536 groups.
const LONGEST_OPTION: u64 = 1 << 18;
const FLOW_LABEL_REQUEST: u64 = 32;
const SOCK_FILTER: u64 = 8;
const SO_GET_FILTER: i32 = 26;
const TCP_ZEROCOPY_RECEIVE: i32 = 35;
const TCP_AO_GET_KEYS: i32 = 41;
const SOL_MPTCP: i32 = 284;
const MPTCP_FULL_INFO: i32 = 4;
const PACKET_RX_RING: i32 = 5;
const PACKET_TX_RING: i32 = 13;
/// iptables, ip6tables, arptables and ebtables, whose requests point to further buffers.
const NETFILTER_OPTIONS: [i32; 5] = [64, 96, 128, 129, 131];

pub fn plan(syscall: Sysno, call: CallBuilder) -> Plan {
    match syscall {
        // Its rings are written by the kernel at any time.
        socket if call.int(0) == libc::AF_XDP => return Plan::decline("AF_XDP", libc::EAFNOSUPPORT),
        socket | bind | listen | shutdown => call,
        socketpair => call.may_change(3, 2 * INT),
        connect => call.blocks(),
        accept | accept4 => address(call, 1).blocks(),
        getsockname | getpeername => value_and_length(call, 1, 1, LONGEST_ADDRESS),
        getsockopt => return get_option(call),
        setsockopt => return set_option(call),

        sendto => waits(call, 3).writes(0, call.bytes_at(1)),
        sendmsg => waits(call, 2).writes(0, DataSource::Memory(message_parts(call, call.at(1).addr))),
        sendmmsg => {
            add_headers(call);
            waits(call, 3).writes(0, DataSource::None)
        }
        recvfrom => receives(address(call.out_bytes(1), 4), 3).reads(None),
        recvmsg => receives(receive_one(call), 2).reads(None),
        recvmmsg => receives(receive_many(call), 3).may_change(4, TIMESPEC).reads(None),
        _ => return Plan::Unlisted,
    }
    .run()
}

fn waits(call: CallBuilder, flags: usize) -> CallBuilder {
    call.blocks_if(!call.has_flag(flags, libc::MSG_DONTWAIT))
}

/// With `MSG_TRUNC`, TCP drops the bytes that it counts (tcp(7)).
fn receives(call: CallBuilder, flags: usize) -> CallBuilder {
    waits(call, flags).discards_if(call.has_flag(flags, libc::MSG_TRUNC))
}

/// Without a buffer for the address, its length is not written either.
fn address(call: CallBuilder, argument: usize) -> CallBuilder {
    if call.arg(argument) == 0 { call } else { value_and_length(call, argument, 1, LONGEST_ADDRESS) }
}

/// The next argument points to the buffer's size, which the kernel replaces with the size of the value, in items of
/// `unit` bytes. A value that does not fit is cut. Programs forget to set the size, and IPv6 takes a negative one for
/// a large one, so only `most` bytes of it are believed.
fn value_and_length(call: CallBuilder, argument: usize, unit: u64, most: u64) -> CallBuilder {
    let length = call.at(argument + 1);
    let claimed = call.load_u32(length.addr);
    let capacity = (claimed * unit).min(most);
    if let Some(buffer) = call.add_in_out(length, INT, When::AtLeast(0), Extent::Whole) {
        let extent =
            Extent::Counted { count: Count::Stored(BufferField { buffer, offset: 0 }), unit, bias: 0 };
        // A few options store more than they count, or store and then fail.
        call.add_in_out(call.at(argument), capacity, When::AtLeast(0), extent);
    }
    call.fails_midway_if(length.addr.0 == 0 || (claimed as i32) < 0)
}

fn get_option(call: CallBuilder) -> Plan {
    match (call.int(1), call.int(2)) {
        (libc::SOL_SOCKET, SO_GET_FILTER) => value_and_length(call, 3, SOCK_FILTER, LONGEST_OPTION).run(),
        // It maps pages.
        (libc::IPPROTO_TCP, TCP_ZEROCOPY_RECEIVE) => Plan::decline("TCP_ZEROCOPY_RECEIVE", libc::ENOPROTOOPT),
        (libc::SOL_IP | libc::SOL_IPV6, option) if NETFILTER_OPTIONS.contains(&option) => Plan::Unlisted,
        // These point to further buffers too, or fill an array whose size is that of one item.
        (libc::IPPROTO_SCTP, _) | (SOL_MPTCP, MPTCP_FULL_INFO) | (libc::IPPROTO_TCP, TCP_AO_GET_KEYS) => {
            Plan::Unlisted
        }
        _ => value_and_length(call, 3, 1, LONGEST_OPTION).run(),
    }
}

fn set_option(call: CallBuilder) -> Plan {
    match (call.int(1), call.int(2)) {
        (libc::SOL_PACKET, PACKET_RX_RING) => Plan::decline("PACKET_RX_RING", libc::ENOPROTOOPT),
        (libc::SOL_PACKET, PACKET_TX_RING) => Plan::decline("PACKET_TX_RING", libc::ENOPROTOOPT),
        (libc::SOL_IP | libc::SOL_IPV6, option) if NETFILTER_OPTIONS.contains(&option) => Plan::Unlisted,
        // A flow label that the kernel chooses is stored in the request.
        (libc::SOL_IPV6, libc::IPV6_FLOWLABEL_MGR) => call.may_change(3, FLOW_LABEL_REQUEST).run(),
        _ => call.run(),
    }
}

fn message_parts(call: CallBuilder, header: GuestAddr) -> Vec<AddrRange> {
    let field = |offset| call.load_u64(header + offset).unwrap_or(0);
    call.iovecs(GuestAddr(field(IOV)), field(IOV_LEN))
}

fn receive_one(call: CallBuilder) -> CallBuilder {
    let fields = Extent::Fields(received_fields(call, call.at(1).addr));
    if let Some(buffer) = call.add_in_out(call.at(1), MSGHDR, When::AtLeast(0), fields) {
        add_message(call, BufferField { buffer, offset: 0 }, When::AtLeast(0), Count::Result);
    }
    call
}

fn receive_many(call: CallBuilder) -> CallBuilder {
    let Some((buffer, messages)) = add_headers(call) else { return call };
    for index in 0..messages {
        let offset = index * MMSGHDR;
        let received = Count::Stored(BufferField { buffer, offset: offset + MESSAGE_LEN.start });
        add_message(call, BufferField { buffer, offset }, When::AtLeast(index as i64 + 1), received);
    }
    call
}

/// Adds an array of `mmsghdr`, and returns its index and its length.
fn add_headers(call: CallBuilder) -> Option<(usize, u64)> {
    let messages = u64::from(call.arg(2) as u32).min(MAX_MESSAGES);
    Some((call.add_in_out(call.at(1), messages * MMSGHDR, When::Always, Extent::Changed)?, messages))
}

fn received_fields(call: CallBuilder, header: GuestAddr) -> Vec<Range<u64>> {
    let has_name = call.load_u64(header + NAME).is_some_and(|name| name != 0);
    has_name.then_some(NAME_LEN).into_iter().chain([CONTROL_LEN, FLAGS]).collect()
}

/// Adds the three buffers that a `msghdr` points to.
fn add_message(call: CallBuilder, header: BufferField, when: When, received: Count) {
    let field = |offset| BufferField { offset: header.offset + offset, ..header };
    let (name, control) = (field(NAME_LEN.start), field(CONTROL_LEN.start));
    for (pointer, length, capacity) in [
        (NAME, name, call.load_count(call.address_of(name)).min(LONGEST_ADDRESS)),
        (CONTROL, control, call.load_u64(call.address_of(control)).unwrap_or(0)),
    ] {
        let extent = Extent::Counted { count: Count::Stored(length), unit: 1, bias: 0 };
        call.add_output(call.behind(field(pointer)), capacity, when, extent);
    }
    let entries = call.load_u64(call.address_of(field(IOV_LEN))).unwrap_or(0);
    call.add_vector(call.behind(field(IOV)), entries, when, received);
}
