//! Writes a recording of the core. The core's thread only appends to memory, and a thread of its own
//! writes that out. When the disk is too slow or the file is full, the recording ends and the node
//! goes on.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use berth_base::warnings::warn;
use berth_core::model::ByteCount;
use berth_recording::{HEAD, Tape, Unplayable, block, whole_length};

pub const DEFAULT_RECORDING_BYTES: ByteCount = ByteCount(1 << 30);
/// A node that is killed loses what it recorded in the last so long.
const WRITE_INTERVAL: Duration = Duration::from_millis(50);
/// No entry is added while so much waits for the disk.
const MAX_WAITING_BYTES: usize = 256 << 20;
/// A node that ends, or panics, waits so long for the last of its recording to be written.
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(1);

/// The entries that are not yet written. This is `None` once the recording has ended.
type Waiting = Arc<Mutex<Option<Vec<u8>>>>;

pub(crate) struct FlightRecorder {
    tape: Tape,
    waiting: Waiting,
    end: mpsc::Sender<()>,
    /// This is disconnected when the writer has ended.
    ended: mpsc::Receiver<()>,
}

struct Writer {
    file: File,
    room: u64,
    waiting: Waiting,
}

impl FlightRecorder {
    pub fn open(path: &Path, limit: ByteCount) -> anyhow::Result<Self> {
        let file =
            open(path, limit.0).with_context(|| format!("cannot record to {}", path.display()))?;
        let room = limit.0.saturating_sub(file.metadata()?.len());
        let waiting = Arc::new(Mutex::new(Some(Vec::new())));
        let ((end, told), (alive, ended)) = (mpsc::channel(), mpsc::channel());
        let (mut writer, path) = (Writer { file, room, waiting: waiting.clone() }, path.to_owned());
        std::thread::Builder::new().name("recorder".into()).spawn(move || {
            if let Err(cause) = writer.run(&told) {
                *writer.waiting.lock().expect("nothing panics under this lock") = None;
                warn(format!("the recording in {} has ended: {cause:#}", path.display()));
            }
            drop(alive);
        })?;
        Ok(Self { tape: Tape::default(), waiting, end, ended })
    }

    pub fn record(&mut self, entry: impl FnOnce(&mut Tape, &mut Vec<u8>)) {
        let mut waiting = self.waiting.lock().expect("nothing panics under this lock");
        waiting.take_if(|bytes| bytes.len() > MAX_WAITING_BYTES);
        if let Some(bytes) = &mut *waiting {
            entry(&mut self.tape, bytes);
        }
    }
}

impl Drop for FlightRecorder {
    fn drop(&mut self) {
        self.end.send(()).ok();
        self.ended.recv_timeout(LAST_WRITE_TIMEOUT).ok();
    }
}

impl Writer {
    fn run(&mut self, end: &mpsc::Receiver<()>) -> anyhow::Result<()> {
        let mut bytes = Vec::new();
        loop {
            let is_last = end.recv_timeout(WRITE_INTERVAL) != Err(RecvTimeoutError::Timeout);
            match &mut *self.waiting.lock().expect("nothing panics under this lock") {
                Some(waiting) => std::mem::swap(waiting, &mut bytes),
                None => bail!("the disk is too slow"),
            }
            if !bytes.is_empty() {
                let block = block(&bytes);
                let room = self.room.checked_sub(block.len() as u64);
                self.room = room.context("it has reached --record-limit")?;
                self.file.write_all(&block)?;
            }
            if is_last {
                return Ok(());
            }
            bytes.clear();
        }
    }
}

/// Opens a recording for a further run. One that cannot take that, or has less than half of its room
/// left, is moved aside: it may hold the reason for this start.
fn open(path: &Path, limit: u64) -> anyhow::Result<File> {
    let mut file = File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
    ensure!(file.metadata()?.is_file(), "it is not a plain file");
    file.try_lock().map_err(io::Error::from).context("another node may be recording to it")?;
    match whole_length(&file, file.metadata()?.len()) {
        Ok(0) => file.set_len(0).and_then(|()| file.write_all(HEAD.as_bytes()))?,
        Ok(length) if length <= limit / 2 => file.set_len(length)?,
        Ok(_) | Err(Unplayable::OtherBuild(_) | Unplayable::Garbled(_)) => {
            fs::rename(path, path.with_added_extension("old"))?;
            return open(path, limit);
        }
        Err(cause) => return Err(cause.into()),
    }
    file.set_permissions(Permissions::from_mode(0o600))?;
    Ok(file)
}
