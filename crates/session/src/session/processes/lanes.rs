//! The processes of a run on their shared clock, for a front end to draw side by side.

use std::ops::Range;
use std::time::Duration;

use raconteur_core::model::{Pid, Tick};
use raconteur_core::trace::{RunClock, RunTime, StreamId, StreamInfo, Trace, crashed};

use crate::session::{Result, Session, TickRange};

/// The processes of a run. Times count from the start of the trace.
#[derive(Clone, Debug, Default)]
pub struct Lanes {
    /// In order of birth.
    pub lanes: Vec<Lane>,
    pub duration: Duration,
    /// How long the recording had lasted by then.
    skipped: Duration,
    trace: Option<Trace>,
}

/// One process, through all its execs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lane {
    pub pid: Pid,
    /// The command line of its last program.
    pub name: String,
    /// How many ancestors it has.
    pub depth: usize,
    pub is_selected: bool,
    pub crashed: bool,
    pub life: Range<Duration>,
    programs: Vec<StreamId>,
}

impl Lanes {
    /// When a program took the step at `tick`.
    pub fn time_of(&self, program: u32, tick: Tick) -> Duration {
        Duration::from_nanos(self.run_time(program, tick).map_or(0, |time| time.nanos))
            .saturating_sub(self.skipped)
    }

    /// The program that a process ran at `time`, and its tick then.
    pub fn place_at(&self, lane: &Lane, time: Duration) -> (u32, Tick) {
        let places = self
            .streams_of(lane)
            .map(|stream| (stream, self.tick_from(stream, start_of(self.skipped + time))));
        let (going_on, over): (Vec<_>, Vec<_>) = places.partition(|(stream, tick)| *tick <= stream.end);
        going_on
            .first()
            .or(over.last())
            .map_or((0, Tick::ZERO), |(stream, tick)| (stream.id.0, stream.end.min(*tick)))
    }

    /// How many steps a process took in that time. It takes none while it waits.
    pub fn ticks_during(&self, lane: &Lane, time: Range<Duration>) -> u64 {
        let (start, end) = (start_of(self.skipped + time.start), start_of(self.skipped + time.end));
        self.streams_of(lane).map(|it| self.tick_from(it, end).since(self.tick_from(it, start))).sum()
    }

    /// The tick that the program `axis` was at when `program` took the step at `tick`.
    pub fn tick_on(&self, axis: u32, program: u32, tick: Tick) -> Tick {
        let on_axis = || {
            let (trace, time) = (self.trace.as_ref()?, self.run_time(program, tick)?);
            let (mut stream, mut end) = (trace.stream(StreamId(axis)).ok()?, Tick(u64::MAX));
            // Before its fork, a program's ticks are its parent's.
            loop {
                let found = self.tick_from(stream, time).min(stream.end).min(end);
                end = stream.first_tick();
                match stream.forked_from().filter(|_| found == end) {
                    Some(parent) => stream = trace.stream(parent).ok()?,
                    None => return Some(found),
                }
            }
        };
        on_axis().unwrap_or(tick)
    }

    /// The ticks of the program `axis` during which a process lived.
    pub fn stretch_on(&self, axis: u32, lane: &Lane) -> TickRange {
        let first = self.streams_of(lane).next().map(|it| self.tick_on(axis, it.id.0, it.first_tick()));
        let last = self.streams_of(lane).last().map(|it| self.tick_on(axis, it.id.0, it.end));
        TickRange { first: first.unwrap_or_default(), last: last.unwrap_or_default() }
    }

    fn clock(&self) -> Option<&RunClock> {
        self.trace.as_ref()?.clock().ok()
    }

    fn run_time(&self, program: u32, tick: Tick) -> Option<RunTime> {
        Some(self.clock()?.time_of(self.trace.as_ref()?.owner_of(StreamId(program), tick), tick))
    }

    fn tick_from(&self, stream: &StreamInfo, time: RunTime) -> Tick {
        self.clock().map_or(Tick::ZERO, |clock| clock.first_tick_from(stream, time))
    }

    fn streams_of(&self, lane: &Lane) -> impl Iterator<Item = &StreamInfo> {
        lane.programs.iter().filter_map(|&id| self.trace.as_ref()?.stream(id).ok())
    }
}

/// It comes before every step that was taken at `time`.
fn start_of(time: Duration) -> RunTime {
    RunTime { nanos: time.as_nanos() as u64, stream: StreamId(0), tick: Tick::ZERO }
}

/// Reads the lanes, on any thread. That replays nothing, but reads every event.
pub struct LaneReader {
    trace: Trace,
    selected: StreamId,
}

impl Session {
    /// `None` if the run has one process, and that made no exec.
    #[doc(hidden)]
    pub fn lane_reader(&self) -> Option<LaneReader> {
        Some(LaneReader { trace: self.run_of_several()?.clone(), selected: StreamId(self.position.program) })
    }
}

impl LaneReader {
    /// A process that was busy for long has snapshots.
    pub fn is_quick(&self) -> bool {
        self.trace.streams().iter().all(|stream| self.trace.snapshots(stream.id).is_empty())
    }

    pub fn read(&self) -> Result<Lanes> {
        let trace = &self.trace;
        let (clock, mut lanes) = (trace.clock()?, Vec::<Lane>::new());
        let skipped = trace.cut_at().unwrap_or_default();
        let mut lane_of = rustc_hash::FxHashMap::<StreamId, usize>::default();
        for stream in trace.streams() {
            let time =
                |tick| Duration::from_nanos(clock.time_of(stream.id, tick).nanos).saturating_sub(skipped);
            let (pid, parent) = (stream.header.pid, stream.parent().and_then(|id| lane_of.get(&id).copied()));
            let index = parent.filter(|&parent| lanes[parent].pid == pid).unwrap_or_else(|| {
                let (depth, born) =
                    (parent.map_or(0, |parent| lanes[parent].depth + 1), time(stream.first_tick()));
                let (name, is_selected, crashed, programs) = Default::default();
                lanes.push(Lane { pid, name, depth, is_selected, crashed, life: born..born, programs });
                lanes.len() - 1
            });
            lane_of.insert(stream.id, index);
            let lane = &mut lanes[index];
            (lane.name, lane.crashed) = (super::argv_of(stream).join(" "), crashed(&stream.ending));
            lane.is_selected |= stream.id == self.selected;
            lane.life.end = time(stream.end);
            lane.programs.push(stream.id);
        }
        let duration = lanes.iter().map(|lane| lane.life.end).max().unwrap_or_default();
        Ok(Lanes { lanes, duration, skipped, trace: Some(trace.clone()) })
    }
}
