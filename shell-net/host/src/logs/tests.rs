use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use super::files::LineHead;
use super::writer::LogWriter;
use super::*;

const SMALL: Retention = Retention {
    instance_bytes: 1000,
    segment_bytes: 100,
    finished_instances: 3,
    finished_bytes: 1500,
    fair_share: 1,
};

#[test]
fn lines_are_whole_however_they_were_written() {
    let dir = tempfile::tempdir().unwrap();
    let capture = Capture::start(dir.path().to_owned(), Vec::new()).unwrap();
    let mut pipe = File::from(capture.pipe(&source("db", 7), None, Stream::Stderr).unwrap());
    let long = format!("a{}", "é".repeat(MAX_LINE_BYTES));
    for piece in [&b"one\r\ntw"[..], b"o\n\n\xff\n", long.as_bytes(), b"\nlast words"] {
        pipe.write_all(piece).unwrap();
    }
    drop(pipe);
    capture.finish();

    let lines = texts(dir.path(), None);
    assert_eq!(lines[..4], ["one", "two", "", "\u{fffd}"]);
    assert!(lines.iter().all(|line| line.len() <= MAX_LINE_BYTES));
    assert!(lines[4..7].concat() == long);
    assert_eq!(lines[7..], ["last words"]);
    let line = read(dir.path().to_owned(), query(None, false)).lines.blocking_recv().unwrap();
    assert_eq!((line.epoch, line.stream), (Epoch(7), Stream::Stderr));
}

#[test]
fn a_tail_is_the_end_of_all_instances_merged_by_time() {
    let dir = tempfile::tempdir().unwrap();
    let limits = Retention { segment_bytes: 100, ..RETENTION };
    let mut writer = new_writer(dir.path(), limits);
    for time in 0..60 {
        print(&mut writer, &source("db", time * time % 7), time..time + 1);
        print(&mut writer, &source("db-2", 9), time..time + 1);
    }
    assert_eq!(texts(dir.path(), None), numbers(0..60));
    for tail in 0..70 {
        assert_eq!(texts(dir.path(), Some(tail as usize)), numbers(60 - tail.min(60)..60));
    }
}

#[test]
fn a_tail_counts_only_the_lines_of_its_slot_epoch_and_resource() {
    let dir = tempfile::tempdir().unwrap();
    let mut writer = new_writer(dir.path(), Retention { segment_bytes: 20_000, ..RETENTION });
    print(&mut writer, &source("db", 1), 0..3000);
    print(&mut writer, &source("db", 2), 3000..3010);
    print(&mut writer, &LogSource { slot: 1, ..source("db", 3) }, 3010..3020);
    let all = LogFilter::default();
    let by_slot = LogFilter { slot: Some(0), ..all.clone() };
    assert_eq!(filtered(dir.path(), by_slot, Some(12)), numbers(2998..3010));
    let by_epoch = LogFilter { epoch: Some(Epoch(2)), ..all.clone() };
    assert_eq!(filtered(dir.path(), by_epoch, Some(12)), numbers(3000..3010));

    let by_resource = LogFilter { resource: "app".parse().ok(), ..all };
    let own = Vec::from_iter(numbers(1..3020).into_iter().step_by(3));
    assert_eq!(filtered(dir.path(), by_resource.clone(), None), own);
    for tail in (0..1100).step_by(13) {
        let expected = &own[own.len().saturating_sub(tail)..];
        assert_eq!(filtered(dir.path(), by_resource.clone(), Some(tail)), expected);
    }
}

#[test]
fn a_frequent_job_does_not_push_out_the_log_of_another_workload() {
    let dir = tempfile::tempdir().unwrap();
    let mut writer = new_writer(dir.path(), SMALL);
    print(&mut writer, &source("db", 0), 0..1);
    (1..10).for_each(|epoch| print(&mut writer, &source("job", epoch), 1..2));
    assert_eq!(texts(dir.path(), None), ["0"]);
    assert_eq!(LogSource::all(dir.path()).count(), SMALL.finished_instances);
}

#[tokio::test]
async fn a_segment_that_cannot_be_read_breaks_the_feed_after_the_lines_of_the_others() {
    let (dir, db) = (tempfile::tempdir().unwrap(), source("db", 1));
    print(&mut new_writer(dir.path(), SMALL), &db, 0..1);
    let unreadable = files::segment_path(&db.dir(dir.path()), 0);
    std::fs::create_dir_all(unreadable.join("entry")).unwrap();
    let mut feed = read(dir.path().to_owned(), query(None, false));
    assert_eq!(feed.next().await.unwrap().unwrap().text, numbers(0..1)[0]);
    assert!(feed.next().await.unwrap_err().contains("000000.log"));
}

#[test]
fn a_follower_sees_later_lines_and_later_instances_once() {
    let dir = tempfile::tempdir().unwrap();
    let mut writer = new_writer(dir.path(), SMALL);
    print(&mut writer, &source("db", 1), 0..5);
    let mut lines = read(dir.path().to_owned(), query(Some(2), true)).lines;
    let mut next = |count| Vec::from_iter((0..count).map(|_| lines.blocking_recv().unwrap().text));
    assert_eq!(next(2), numbers(3..5));
    print(&mut writer, &source("db", 1), 5..50);
    assert_eq!(next(45), numbers(5..50));
    print(&mut writer, &source("db", 2), 50..53);
    assert_eq!(next(3), numbers(50..53));
}

#[test]
fn a_log_keeps_its_newest_lines_within_its_cap_across_restarts() {
    let dir = tempfile::tempdir().unwrap();
    let db = source("db", 1);
    for start in (0..1000).step_by(25) {
        print(&mut new_writer(dir.path(), SMALL), &db, start..start + 25);
        let segments = files::segments(&db.dir(dir.path()));
        assert!(segments.iter().map(|segment| segment.bytes).sum::<u64>() <= SMALL.instance_bytes);
    }
    assert!(texts(dir.path(), None).ends_with(&numbers(940..1000)));
}

#[test]
fn only_the_newest_finished_logs_are_kept_and_a_live_one_always() {
    let dir = tempfile::tempdir().unwrap();
    let kept = || {
        let mut epochs = Vec::from_iter(LogSource::all(dir.path()).map(|source| source.epoch.0));
        epochs.sort_unstable();
        epochs
    };
    let mut writer = new_writer(dir.path(), SMALL);
    writer.retain(&source("db", 0));
    (0..10).for_each(|epoch| print(&mut writer, &source("db", epoch), 0..1));
    assert_eq!(kept(), [0, 7, 8, 9]);
    (10..13).for_each(|epoch| print(&mut writer, &source("db", epoch), 0..200));
    assert_eq!(kept(), [0, 12]);
}

#[test]
fn the_log_of_a_running_instance_is_not_dropped_when_the_keeper_execs() {
    let dir = tempfile::tempdir().unwrap();
    let give_up = |capture: Capture| std::iter::repeat_with(|| capture.give_up()).flatten().next();
    let (running, count) = (source("db", 0), RETENTION.finished_instances + 1);
    let capture = Capture::start(dir.path().to_owned(), Vec::new()).unwrap();
    let _output = capture.pipe(&running, None, Stream::Stdout).unwrap();
    let pipes = give_up(capture).unwrap();
    let mut writer = new_writer(dir.path(), Retention { finished_instances: count, ..RETENTION });
    (0..count as u64).for_each(|epoch| print(&mut writer, &source("db", epoch), 0..1));

    // The successor answers only once it has looked at the disk.
    give_up(Capture::start(dir.path().to_owned(), pipes).unwrap());
    assert!(running.dir(dir.path()).exists());
}

#[test]
fn writing_resumes_on_a_new_line_after_the_disk_failed() {
    let dir = tempfile::tempdir().unwrap();
    let db = source("db", 1);
    let segment = files::segment_path(&db.dir(dir.path()), 1);
    let mut writer = new_writer(dir.path(), SMALL);
    writer.retain(&db);
    fs::create_dir_all(db.dir(dir.path())).unwrap();
    std::os::unix::fs::symlink("/dev/full", &segment).unwrap();
    print(&mut writer, &db, 0..3);
    fs::remove_file(&segment).unwrap();
    fs::write(&segment, "3 out - 3\n4 o").unwrap();
    print(&mut writer, &db, 5..6);
    assert_eq!(texts(dir.path(), None), ["3", "5"]);
}

fn new_writer(dir: &Path, limits: Retention) -> LogWriter {
    LogWriter::new(dir.to_owned(), limits, &Default::default())
}

fn source(name: &str, epoch: u64) -> LogSource {
    let workload = FullName { namespace: "shop".parse().unwrap(), name: name.parse().unwrap() };
    LogSource { workload, slot: 0, epoch: Epoch(epoch) }
}

/// Prints as one run of an instance would. Each line's text is its own time, and the resources take
/// turns.
fn print(writer: &mut LogWriter, source: &LogSource, times: std::ops::Range<u64>) {
    writer.retain(source);
    for time in times {
        let (mut record, text) = (Vec::new(), time.to_string());
        let resource = [None, Some("app"), Some("app-2")][time as usize % 3];
        let head = LineHead {
            is_unfinished: false,
            time: WallTime(time as i64),
            stream: Stream::Stdout,
            resource,
        };
        head.encode(text.as_bytes(), &mut record);
        writer.append(source, &record);
    }
    writer.release(source.clone());
}

fn numbers(range: std::ops::Range<u64>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

fn query(tail: Option<usize>, follow: bool) -> Query {
    Query { workload: source("db", 0).workload, filter: LogFilter::default(), tail, follow }
}

fn texts(dir: &Path, tail: Option<usize>) -> Vec<String> {
    filtered(dir, LogFilter::default(), tail)
}

fn filtered(dir: &Path, filter: LogFilter, tail: Option<usize>) -> Vec<String> {
    let mut lines = read(dir.to_owned(), Query { filter, ..query(tail, false) }).lines;
    std::iter::from_fn(|| Some(lines.blocking_recv()?.text)).collect()
}
