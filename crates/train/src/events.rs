//! TensorBoard's event files: protobuf messages, each framed by its length and two checksums.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use prost::Message;

#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
    #[prost(message, optional, tag = "7")]
    session_log: Option<SessionLog>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    value: Vec<Value>,
}

#[derive(Message)]
struct Value {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    simple_value: Option<f32>,
}

#[derive(Message)]
struct SessionLog {
    #[prost(int32, tag = "1")]
    status: i32,
}

const START: SessionLog = SessionLog { status: 1 };

fn now() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// The masked CRC of the TFRecord format.
fn checksum(bytes: &[u8]) -> [u8; 4] {
    const MASK_DELTA: u32 = 0xa282_ead8;
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(MASK_DELTA).to_le_bytes()
}

pub(crate) struct EventFile(File);

impl EventFile {
    /// A new file, which has TensorBoard forget what earlier ones say of `first_step` and later.
    pub fn create(folder: &Path, first_step: usize) -> io::Result<Self> {
        // TensorBoard reads a folder's files in the order of their names.
        let time = now();
        let name =
            format!("events.out.tfevents.{:010}.{:09}.wgrad", time.as_secs(), time.subsec_nanos());
        let mut file = Self(File::create_new(folder.join(name))?);
        file.write(0, Event { file_version: Some("brain.Event:2".into()), ..Event::default() })?;
        file.write(first_step, Event { session_log: Some(START), ..Event::default() })?;
        Ok(file)
    }

    pub fn add_scalars(&mut self, step: usize, scalars: &[(String, f32)]) -> io::Result<()> {
        let value = |(tag, x): &(String, f32)| Value { tag: tag.clone(), simple_value: Some(*x) };
        let summary = Some(Summary { value: scalars.iter().map(value).collect() });
        self.write(step, Event { summary, ..Event::default() })
    }

    fn write(&mut self, step: usize, event: Event) -> io::Result<()> {
        let data =
            Event { wall_time: now().as_secs_f64(), step: step as i64, ..event }.encode_to_vec();
        let length = (data.len() as u64).to_le_bytes();
        self.0.write_all(&[&length[..], &checksum(&length), &data, &checksum(&data)].concat())
    }
}
