//! Stands in for the link in a build without MPI, where there can be none.

use wgrad_core::{Error, Result};

use super::Purpose;

pub(super) enum Link {}

impl Link {
    pub fn open() -> Result<Self> {
        Err(Error::invalid(
            "this build has no MPI, so each rank would train the same model by itself: build it with `--features mpi`",
        ))
    }

    pub fn place(&self) -> [usize; 2] {
        match *self {}
    }

    pub fn handshake(&self, _: Purpose, _: i64) -> Result<[i64; 2]> {
        match *self {}
    }

    pub fn announce_failure(&self) -> bool {
        match *self {}
    }

    pub fn sum<T>(&self, _: &[T], _: &mut [T]) {
        match *self {}
    }

    pub fn broadcast(&self, _: &mut [u8]) {
        match *self {}
    }
}
