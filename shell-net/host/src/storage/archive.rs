//! A volume as a tar archive, in GNU's form with pax records for times and extended attributes. One that
//! Berth writes begins with a comment that has the volume's size, and after its end has a block with
//! the SHA-256 of all before. `tar` passes over both.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};

use anyhow::{Context, bail, ensure};
use berth_base::identity::hex;
use ring::digest::{self, SHA256};
use rustix::fs::{FileType, major, makedev, minor};
use tar::{Archive, EntryType, Header};

use super::builder::Builder;
use super::disk::Disk;
use super::line::{BLOCK_BYTES, Part, Talk};
use super::tree::{Entry, Kind, Meta, as_path, walk};
use crate::os::beneath::Pinned;

const TAR_BLOCK: usize = 512;
/// The comment is within so many bytes of an archive's start.
pub const HEAD_BYTES: usize = 2 * TAR_BLOCK;
const COMMENT: &str = "berth volume of size ";
const CHECKSUM: &str = "berth sha256 ";
const ATTRIBUTE: &str = "SCHILY.xattr.";
/// Linux refuses an attribute of any other name, such as those that macOS gives its files.
const NAMESPACES: [&str; 5] = ["user.", "trusted.", "security.", "system.", "btrfs."];
/// The headers of one entry are read into memory: its names, its attributes and the map of its holes.
const MAX_HEADER_BYTES: usize = 16 << 20;
const DAMAGED: &str = "the archive is damaged, is cut short, or is not a plain tar archive. One that is compressed must be unpacked first";
/// The kind of each error that comes from `Metered`, and not from what the archive holds.
const STOPPED: io::ErrorKind = io::ErrorKind::ConnectionAborted;

/// Sums all that passes.
struct Summed<T> {
    inner: T,
    sum: digest::Context,
}

/// Paces the writing, and keeps what is read while there are `headers`.
struct Metered<'a> {
    talk: &'a mut Talk,
    headers: &'a RefCell<Option<Vec<u8>>>,
    disk: &'a RefCell<Disk>,
    has_ended: &'a Cell<bool>,
}

/// The size of the volume, if Berth has written the archive that begins so.
pub fn size_in_head(head: &[u8]) -> Option<u64> {
    size_in(&mut Archive::new(head).entries().ok()?.next()?.ok()?)
}

pub(super) fn save(root: Pinned, talk: &mut Talk) -> anyhow::Result<()> {
    let size = match talk.hear()? {
        Part::Size(size) => size,
        other => return Err(other.out_of_turn()),
    };
    let mut archive = tar::Builder::new(Summed::new(BufWriter::with_capacity(BLOCK_BYTES, talk)));
    archive.sparse(true);
    // A record begins with its own length, which is of two digits here.
    let comment = format!(" comment={COMMENT}{size}\n");
    let comment = format!("{}{comment}", comment.len() + 2);
    let mut header = Header::new_ustar();
    header.set_entry_type(EntryType::XGlobalHeader);
    header.set_size(comment.len() as u64);
    archive.append_data(&mut header, "pax_global_header", comment.as_bytes())?;
    walk(&root, &mut |entry, pinned| {
        append(&mut archive, &entry, &pinned)
            .with_context(|| format!("cannot save ./{}", entry.path().display()))
    })?;
    let Summed { mut inner, sum } = archive.into_inner()?;
    inner.write_all(&checksum_block(sum))?;
    Ok(inner.flush()?)
}

pub(super) fn load(root: Pinned, talk: &mut Talk) -> anyhow::Result<()> {
    let (headers, disk) = (RefCell::new(Some(Vec::new())), RefCell::new(Disk::of(&root)?));
    let has_ended = &Cell::new(false);
    let mut archive =
        Archive::new(Summed::new(Metered { talk, headers: &headers, disk: &disk, has_ended }));
    let (mut builder, mut is_berths) = (Builder::new(root, false)?, false);
    for item in archive.entries()? {
        let mut item = item.map_err(unreadable)?;
        if item.header().entry_type().is_pax_global_extensions() {
            is_berths |= size_in(&mut item).is_some();
        } else {
            let (path, headers) =
                (item.path_bytes().escape_ascii().to_string(), headers.take().unwrap_or_default());
            let is_large = item.header().entry_type().is_file() && item.size() > BLOCK_BYTES as u64;
            let room = if is_large { disk.borrow().check_room(item.size()) } else { Ok(()) };
            let result = room.and_then(|()| unpack(&mut item, &headers, &mut builder));
            ensure!(!has_ended.get(), DAMAGED);
            result.with_context(|| format!("cannot restore {path:.300}"))?;
        }
        io::copy(&mut item, &mut io::sink()).context(DAMAGED)?;
        headers.replace(Some(Vec::new()));
    }
    check_end(archive.into_inner(), is_berths)?;
    builder.finish()?;
    disk.into_inner().finish().context("cannot make the volume durable")
}

fn append(
    archive: &mut tar::Builder<impl Write>,
    entry: &Entry,
    pinned: &Pinned,
) -> anyhow::Result<()> {
    let Meta { owner, mode, modified: (seconds, nanos), attributes } = &entry.meta;
    let time = match (*seconds, *nanos) {
        (..0, 1..) => format!("-{}.{:09}", -(seconds + 1), 1_000_000_000 - nanos),
        _ => format!("{seconds}.{nanos:09}"),
    };
    let mut records = vec![("mtime".to_owned(), time.as_bytes())];
    for (name, value) in attributes {
        let name =
            str::from_utf8(name).context("the name of one of its attributes is not UTF-8")?;
        records.push((ATTRIBUTE.to_owned() + &name.replace('%', "%25").replace('=', "%3D"), value));
    }
    archive.append_pax_extensions(records.iter().map(|(key, value)| (key.as_str(), *value)))?;
    let (mut header, path) =
        (Header::new_gnu(), if entry.path.is_empty() { ".".as_ref() } else { entry.path() });
    header.set_uid(owner.0.into());
    header.set_gid(owner.1.into());
    header.set_mode(*mode);
    header.set_mtime((*seconds).try_into().unwrap_or_default());
    header.set_size(0);
    let (kind, target) = match &entry.kind {
        Kind::File { .. } => {
            return Ok(archive.append_file(path, &mut File::open(pinned.handle())?)?);
        }
        Kind::Directory { .. } => (EntryType::Directory, None),
        Kind::Symlink(target) => (EntryType::Symlink, Some(target)),
        Kind::Link(first) => (EntryType::Link, Some(first)),
        &Kind::Special { kind, device } => {
            header.set_device_major(major(device))?;
            header.set_device_minor(minor(device))?;
            let kind = match FileType::from_raw_mode(kind) {
                FileType::CharacterDevice => EntryType::Char,
                FileType::BlockDevice => EntryType::Block,
                _ => EntryType::Fifo,
            };
            (kind, None)
        }
    };
    header.set_entry_type(kind);
    Ok(match target {
        // The builder would tidy a target that fits in the header.
        Some(target) if header.set_link_name_literal(target).is_err() => {
            archive.append_link(&mut header, path, as_path(target))
        }
        _ => archive.append_data(&mut header, path, io::empty()),
    }?)
}

fn unpack(
    item: &mut tar::Entry<impl Read>,
    headers: &[u8],
    builder: &mut Builder,
) -> anyhow::Result<()> {
    let (meta, header) = (meta_of(item.header(), headers)?, item.header());
    let target = || {
        Ok::<_, anyhow::Error>(
            item.link_name_bytes().context("it is a link to nothing")?.into_owned(),
        )
    };
    let special = |kind: FileType| {
        let number = |read: io::Result<Option<u32>>| read.ok().flatten().unwrap_or_default();
        Kind::Special {
            kind: kind.as_raw_mode(),
            device: makedev(number(header.device_major()), number(header.device_minor())),
        }
    };
    let kind = match header.entry_type() {
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            Kind::File { size: item.size(), allocated: 0, changed_at: 0 }
        }
        EntryType::Directory => Kind::Directory { inode: 0 },
        EntryType::Symlink => Kind::Symlink(target()?),
        EntryType::Link => Kind::Link(target()?),
        EntryType::Char => special(FileType::CharacterDevice),
        EntryType::Block => special(FileType::BlockDevice),
        EntryType::Fifo => special(FileType::Fifo),
        other => bail!("it is of a kind that is not known ({})", other.as_byte().escape_ascii()),
    };
    let entry = Entry { path: item.path_bytes().into_owned(), kind, meta };
    let Some(placed) = builder.place(&entry)? else { return Ok(()) };
    // Only the crate's own unpacking seeks over holes. It makes the file anew.
    let path = placed.path()?;
    item.unpack(&path).map_err(|error| match std::error::Error::source(&error) {
        Some(cause) => anyhow::anyhow!("{cause}"),
        None => error.into(),
    })?;
    entry.meta.give_to(&Pinned::open(&path)?)
}

fn meta_of(header: &Header, headers: &[u8]) -> anyhow::Result<Meta> {
    let mut meta = Meta {
        owner: (header.uid()?.try_into()?, header.gid()?.try_into()?),
        mode: header.mode()? & 0o7777,
        modified: (header.mtime()?.try_into().unwrap_or_default(), 0),
        attributes: Default::default(),
    };
    for (key, value) in records(headers).context(DAMAGED)? {
        ensure!(
            !key.starts_with("GNU.sparse."),
            "its holes are in pax form: make the archive with `tar --format=gnu`, or with no `--sparse`"
        );
        if let Some(name) = key.strip_prefix(ATTRIBUTE)
            && NAMESPACES.iter().any(|it| name.starts_with(it))
        {
            meta.attributes
                .insert(name.replace("%3D", "=").replace("%25", "%").into(), value.to_vec());
        } else if key == "mtime" {
            meta.modified = str::from_utf8(value)
                .ok()
                .and_then(parse_time)
                .context("its time is not a number")?;
        }
    }
    Ok(meta)
}

/// The pax records among an entry's headers, which follow the padding of the entry before. The crate's own
/// reader ends a record at a line feed, which an attribute may have.
fn records(headers: &[u8]) -> Option<Vec<(&str, &[u8])>> {
    let (mut rest, mut records) = (&headers[headers.len() % TAR_BLOCK..], Vec::new());
    loop {
        let (header, after) = rest.split_at_checked(TAR_BLOCK)?;
        let (header, kind) =
            (Header::from_byte_slice(header), Header::from_byte_slice(header).entry_type());
        if !(kind.is_pax_local_extensions() || kind.is_gnu_longname() || kind.is_gnu_longlink()) {
            return Some(records);
        }
        let size = usize::try_from(header.entry_size().ok()?).ok()?;
        let mut body =
            after.get(..size).filter(|_| kind.is_pax_local_extensions()).unwrap_or_default();
        while let Some(space) = body.iter().position(|&byte| byte == b' ') {
            let (record, more) =
                body.split_at_checked(str::from_utf8(&body[..space]).ok()?.parse().ok()?)?;
            let record = record.get(space + 1..)?.strip_suffix(b"\n")?;
            let (key, value) = record.split_at(record.iter().position(|&byte| byte == b'=')?);
            records.push((str::from_utf8(key).ok()?, &value[1..]));
            body = more;
        }
        rest = after.get(size.next_multiple_of(TAR_BLOCK)..)?;
    }
}

/// The crate's own words for what it cannot parse quote the bytes, and help nobody.
fn unreadable(error: io::Error) -> anyhow::Error {
    if error.kind() == STOPPED { error.into() } else { anyhow::anyhow!(DAMAGED) }
}

fn parse_time(text: &str) -> Option<(i64, u32)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let nanos: i128 = format!("{whole}{fraction:0<9.9}").parse().ok()?;
    Some((nanos.div_euclid(1_000_000_000).try_into().ok()?, nanos.rem_euclid(1_000_000_000) as u32))
}

fn size_in(item: &mut tar::Entry<impl Read>) -> Option<u64> {
    let mut records = item.pax_extensions().ok()??.map_while(Result::ok);
    records.find_map(|it| it.value().ok()?.strip_prefix(COMMENT)?.parse().ok())
}

/// The entries have ended at the first block of zeros, or where the archive was cut short.
fn check_end(mut rest: Summed<impl Read>, is_berths: bool) -> anyhow::Result<()> {
    let mut second = [1; TAR_BLOCK];
    rest.read_exact(&mut second).map_err(unreadable)?;
    let (expected, mut last) = (checksum_block(rest.sum), Vec::new());
    rest.inner.read_to_end(&mut last).context(DAMAGED)?;
    let padding = match last.strip_prefix(&expected[..]) {
        Some(padding) => padding,
        None if is_berths || last.starts_with(CHECKSUM.as_bytes()) => {
            bail!("the archive is damaged or cut short: its checksum does not match")
        }
        None => &last,
    };
    ensure!(second.iter().chain(padding).all(|&byte| byte == 0), DAMAGED);
    Ok(())
}

fn checksum_block(sum: digest::Context) -> Vec<u8> {
    let mut block = format!("{CHECKSUM}{}\n", hex(sum.finish().as_ref())).into_bytes();
    block.resize(TAR_BLOCK, 0);
    block
}

impl<T> Summed<T> {
    fn new(inner: T) -> Self {
        Self { inner, sum: digest::Context::new(&SHA256) }
    }
}

impl<T: Write> Write for Summed<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner.write(bytes).inspect(|&written| self.sum.update(&bytes[..written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl<T: Read> Read for Summed<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).inspect(|&read| self.sum.update(&buffer[..read]))
    }
}

impl Read for Metered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.talk.read(buffer).map_err(|it| io::Error::new(STOPPED, it))?;
        self.has_ended.set(read == 0 && !buffer.is_empty());
        if let Some(headers) = &mut *self.headers.borrow_mut() {
            headers.extend_from_slice(&buffer[..read]);
            if headers.len() > MAX_HEADER_BYTES {
                return Err(io::Error::new(STOPPED, "an entry's headers are over 16 MiB"));
            }
        }
        self.disk.borrow_mut().wrote(read).map_err(|it| io::Error::new(STOPPED, it))?;
        Ok(read)
    }
}
