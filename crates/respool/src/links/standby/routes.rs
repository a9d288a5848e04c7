//! What a client with two databases knows of where each stream lives.
//!
//! A stream's route only ever moves to a later term, so an old primary that comes back is never
//! used again.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use super::calls::failover::Copies;
use super::copies::{Fork, StreamRole};
use crate::base::error::Error;

#[derive(Debug)]
struct Route {
    index: usize,
    uid: String,
    term: u32,
    forks: Vec<Fork>,
    /// The term's primary has been fenced, so its successor is in the other database.
    is_over: bool,
    /// The database to which it leads has been seen without the stream.
    is_gone: bool,
}

impl Route {
    /// Of two that disagree within one term, the first URL wins.
    fn rank(&self) -> impl Ord + use<> {
        (self.term, self.is_over, Reverse(self.index))
    }
}

/// Databases are named by their index, 0 or 1.
#[derive(Debug, Default)]
pub(super) struct Routes {
    by_stream: HashMap<String, Route>,
    /// Whether any stream lives in each database.
    has_streams: [bool; 2],
    /// Why each database did not answer when it was last asked.
    faults: [Option<Error>; 2],
}

impl Routes {
    /// Takes in all that a database holds, and says whether that has changed anything.
    pub(super) fn learn(&mut self, index: usize, found: &Copies) -> bool {
        let mut has_changed = self.faults[index].take().is_some();
        let held: HashSet<&str> = found.copies.iter().map(|copy| copy.uid.as_str()).collect();
        for route in self.by_stream.values_mut().filter(|route| route.index == index) {
            let is_gone = !held.contains(route.uid.as_str());
            has_changed |= route.is_gone != is_gone;
            route.is_gone = is_gone;
        }
        let route = |index, uid: &str, term, is_over| Route {
            index,
            uid: uid.to_owned(),
            term,
            forks: Vec::new(),
            is_over,
            is_gone: false,
        };
        for copy in &found.copies {
            let leads = copy.role.leads();
            let lives_in = if leads { index } else { 1 - index };
            let told = route(lives_in, &copy.uid, copy.term, copy.role == StreamRole::Former);
            let told = Route { forks: copy.forks.clone(), ..told };
            has_changed |= self.consider(&copy.stream, told, leads);
        }
        for departure in &found.departures {
            let told = route(1 - index, &departure.uid, departure.term, false);
            has_changed |= self.consider(&departure.stream, told, false);
        }
        for retired in &found.retired {
            let told = Route { is_gone: true, ..route(index, &retired.uid, retired.term, false) };
            has_changed |= self.consider(&retired.stream, told, false);
        }
        self.has_streams = [0, 1].map(|index| {
            self.by_stream.values().any(|route| route.index == index && !route.is_gone)
        });
        has_changed
    }

    /// `is_first_hand` if the route leads to the database that told of it.
    fn consider(&mut self, stream: &str, told: Route, is_first_hand: bool) -> bool {
        let is_better = self.by_stream.get(stream).is_none_or(|known| {
            if known.uid == told.uid {
                told.rank() > known.rank()
            } else {
                // The name has passed to another stream, whose terms begin anew.
                is_first_hand && (known.is_gone || told.rank() > known.rank())
            }
        });
        if is_better {
            self.by_stream.insert(stream.to_owned(), told);
        }
        is_better
    }

    /// Says whether that is news.
    pub(super) fn note_fault(&mut self, index: usize, fault: Error) -> bool {
        self.faults[index].replace(fault).is_none()
    }

    pub(super) fn fault(&self, index: usize) -> Option<&Error> {
        self.faults[index].as_ref()
    }

    /// The latest term known of the stream `uid`, with its forks, unless the database `index` leads it.
    pub(super) fn term_elsewhere(
        &self,
        index: usize,
        stream: &str,
        uid: &str,
    ) -> Option<(u32, Vec<Fork>)> {
        let route = self.by_stream.get(stream)?;
        (route.uid == uid && route.index != index).then(|| (route.term, route.forks.clone()))
    }

    /// Where new streams go: the first database, until all its streams have left it.
    pub(super) fn main(&self) -> usize {
        usize::from(self.has_streams == [false, true])
    }

    pub(super) fn is_in_use(&self, index: usize) -> bool {
        self.has_streams[index] || self.main() == index
    }

    pub(super) fn known(&self, stream: &str) -> Option<usize> {
        self.by_stream.get(stream).map(|route| route.index)
    }

    /// A name that nobody has told of may live in a database that does not answer.
    pub(super) fn index_of(&self, stream: &str) -> usize {
        let silent = || self.faults.iter().position(Option::is_some);
        self.known(stream).or_else(silent).unwrap_or_else(|| self.main())
    }
}
