//! Which dates and times in a run were read from its own clock.
//!
//! Each is judged where it first appears. A model has no clock, so one that it is the first to write is its own choice.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use rollbook_trace::Timestamp;

use super::token::{DAY_MS, HOUR_MS, MINUTE_MS, Moment, SECOND_MS, TimeOfDay};

/// How long before or after an event its program may have read the clock.
const SLACK_MS: i64 = MINUTE_MS;
/// The same for a round time, which is far more often a deadline than a reading.
const ROUND_SLACK_MS: i64 = 5 * SECOND_MS;
/// After a pause this long, a session is taken to run anew.
const MAX_PAUSE_MS: i64 = HOUR_MS;
/// The zones in use that are no whole number of hours from UTC, in minutes.
const ODD_ZONES: [i64; 13] = [-570, -210, -150, 210, 270, 330, 345, 390, 525, 570, 630, 765, 825];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reading {
    /// The date and the time were the clock's.
    Now,
    /// They were if the run is in this zone, of which nothing else tells. A cut-off some hours from now looks the same.
    NowIfIn(i64),
    /// Only the date was.
    Today,
    Other,
}

/// What the words around a moment say of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Claim {
    None,
    /// It looks like a reading of a clock.
    Reading,
    /// The agent says that it is today, or now.
    Today,
}

pub(super) struct Clock {
    /// When the run started or was last resumed, and its latest event.
    running: Option<RangeInclusive<i64>>,
    /// The offsets from UTC that the run's zone may have, and those in which its clock has been seen.
    possible_zones: Vec<i64>,
    seen_zones: HashSet<i64>,
    readings: HashMap<Moment, Reading>,
    /// The days and the local times that the model was told, and may spell in its own way.
    told_days: HashSet<i64>,
    told_times: HashSet<(i64, i64)>,
    /// The days that the model named without having been told.
    chosen_days: HashSet<i64>,
}

fn all_zones() -> Vec<i64> {
    (-12..=14).map(|hours| hours * HOUR_MS).chain(ODD_ZONES.map(|minutes| minutes * MINUTE_MS)).collect()
}

/// Whether any of the `length` milliseconds from `start` on falls in `window`, give or take `slack`.
fn overlaps(start: i64, length: i64, window: &RangeInclusive<i64>, slack: i64) -> bool {
    start - slack <= *window.end() && start + length + slack > *window.start()
}

fn is_on_day(day: i64, zone: i64, window: &RangeInclusive<i64>) -> bool {
    overlaps(day * DAY_MS - zone, DAY_MS, window, SLACK_MS)
}

fn local_time(day: i64, time: TimeOfDay, precision_ms: i64) -> (i64, i64) {
    ((day * DAY_MS + time.ms) / precision_ms, precision_ms)
}

impl Default for Clock {
    fn default() -> Self {
        Self {
            running: None,
            possible_zones: all_zones(),
            seen_zones: HashSet::from([0]),
            readings: HashMap::new(),
            told_days: HashSet::new(),
            told_times: HashSet::new(),
            chosen_days: HashSet::new(),
        }
    }
}

impl Clock {
    pub(super) fn advance(&mut self, Timestamp(now): Timestamp) {
        let running = self.running.take().filter(|running| now.saturating_sub(*running.end()) <= MAX_PAUSE_MS);
        self.running = Some(running.map_or(now, |running| now.min(*running.start()))..=now);
    }

    pub(super) fn reading(&self, moment: Moment) -> Reading {
        self.readings.get(&moment).copied().unwrap_or(Reading::Other)
    }

    /// Whether its reading is final. A date that is not today may still become so.
    pub(super) fn is_settled(&self, moment: Moment) -> bool {
        self.readings.get(&moment).is_some_and(|known| *known != Reading::Other || moment.time.is_some())
    }

    /// Notes a moment that the model wrote.
    pub(super) fn note_written(&mut self, moment: Moment) {
        let was_told = |time: TimeOfDay| {
            moment.days.iter().any(|day| self.told_times.contains(&local_time(*day, time, time.precision_ms)))
        };
        let reading = if moment.time.is_some_and(was_told) {
            Reading::Now
        } else if moment.days.iter().any(|day| self.told_days.contains(day)) {
            Reading::Today
        } else {
            self.chosen_days.extend(moment.days);
            Reading::Other
        };
        self.readings.entry(moment).or_insert(reading);
    }

    /// Notes a moment in a prompt or a result, which came about between `since` and the latest event.
    pub(super) fn note_told(&mut self, moment: Moment, since: Option<Timestamp>, claim: Claim) {
        let is_called_today = claim == Claim::Today;
        if self.is_settled(moment) {
            return;
        }
        let Some(now) = self.running.as_ref().map(|running| *running.end()) else {
            // Without recorded times, the text's own claim is all that there is to go by.
            self.told_days.extend(moment.days.into_iter().filter(|_| is_called_today));
            return self.note_written(moment);
        };
        let window = since.map_or(now, |since| since.0.min(now))..=now;
        if is_called_today && moment.time.is_none_or(|time| time.offset_ms.is_none()) {
            self.narrow_zones(moment, &window);
        }
        let mut days = moment.days.into_iter();
        let as_now = days.clone().find_map(|day| Some((day, self.take_as_now(day, moment.time, &window, claim)?)));
        let reading = if let Some((day, reading)) = as_now {
            self.told_days.insert(day);
            reading
        } else if let Some(day) = days.find(|day| self.is_today(*day, moment.time, &window, is_called_today)) {
            self.told_days.insert(day);
            Reading::Today
        } else {
            Reading::Other
        };
        self.readings.insert(moment, reading);
    }

    /// Once a run has said which day it is, the day that it is in other zones is another date.
    fn narrow_zones(&mut self, today: Moment, window: &RangeInclusive<i64>) {
        let mut zones = all_zones();
        zones.retain(|zone| today.days.iter().any(|day| is_on_day(*day, *zone, window)));
        if !zones.is_empty() {
            self.possible_zones = zones;
        }
    }

    fn is_today(&self, day: i64, time: Option<TimeOfDay>, window: &RangeInclusive<i64>, is_called_today: bool) -> bool {
        if self.chosen_days.contains(&day) && !self.told_days.contains(&day) && !is_called_today {
            return false;
        }
        match time.and_then(|time| time.offset_ms) {
            Some(zone) => is_on_day(day, zone, window),
            None => {
                self.told_days.contains(&day)
                    || self.possible_zones.iter().chain(&[0]).any(|zone| is_on_day(day, *zone, window))
            }
        }
    }

    /// The reading of `time` on `day`, if the clock showed it. Then that and its zone are remembered.
    ///
    /// In a known zone any time of the run will do. Some zone would fit most times of a long run, so a zone is guessed
    /// only for a time within `window`.
    fn take_as_now(
        &mut self,
        day: i64,
        time: Option<TimeOfDay>,
        window: &RangeInclusive<i64>,
        claim: Claim,
    ) -> Option<Reading> {
        let (time, running) = time.zip(self.running.as_ref())?;
        let run = *running.start().min(window.start())..=*window.end();
        let fits = |zone: &i64| {
            let is_known = time.offset_ms.is_some() || self.seen_zones.contains(zone);
            let (window, slack) = match time.is_round {
                true => (window, ROUND_SLACK_MS),
                false => (if is_known { &run } else { window }, SLACK_MS),
            };
            overlaps(day * DAY_MS + time.ms - zone, time.precision_ms, window, slack)
        };
        let zone = match time.offset_ms {
            Some(zone) => Some(zone).filter(fits),
            None => [0].iter().chain(&self.possible_zones).copied().find(fits),
        };
        let zone = zone?;
        let is_sure = claim != Claim::None || time.offset_ms.is_some() || self.seen_zones.contains(&zone);
        self.seen_zones.extend(Some(zone).filter(|_| is_sure && !time.is_round));
        self.told_times.extend([SECOND_MS, MINUTE_MS].map(|precision_ms| local_time(day, time, precision_ms)));
        Some(if is_sure { Reading::Now } else { Reading::NowIfIn(zone) })
    }
}
