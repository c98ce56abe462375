//! Copies and archives between two directories of this machine.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::process::Command;

use bytes::Bytes;
use rustix::fs::{CWD, FileType, Mode, XattrFlags, getxattr, mknodat, setxattr};
use tempfile::TempDir;

use super::tree::{Kind, walk};
use super::*;

const SPARSE_BYTES: u64 = 5 << 20;

/// A node with one volume, which is offered for any one use.
struct Side {
    home: TempDir,
    storage: Storage,
}

impl Side {
    fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        fs::create_dir_all(home.path().join("pool/v")).unwrap();
        Self { storage: Storage::new(home.path()), home }
    }

    /// It has one of each kind of file.
    fn furnished() -> Self {
        let side = Self::new();
        let long = "long".repeat(40);
        fs::create_dir_all(side.at("a").join(&long)).unwrap();
        fs::write(side.at("a/large"), Vec::from_iter((0..700_000u32).map(|it| (it % 251) as u8)))
            .unwrap();
        (0..300)
            .for_each(|it| fs::write(side.at(&format!("a/{long}/{it}")), it.to_string()).unwrap());
        let sparse = File::create(side.at("sparse")).unwrap();
        sparse.set_len(SPARSE_BYTES).and_then(|()| sparse.write_all_at(b"x", 1 << 20)).unwrap();
        fs::hard_link(side.at("a/large"), side.at("twin")).unwrap();
        symlink("/etc//./passwd", side.at("link"))
            .and_then(|()| symlink(&long, side.at("far")))
            .unwrap();
        mknodat(CWD, side.at("pipe"), FileType::Fifo, Mode::RUSR, 0).unwrap();
        setxattr(side.at("sparse"), "user.a=b", b"\0\n\xff", XattrFlags::empty()).unwrap();
        fs::set_permissions(side.at("twin"), Permissions::from_mode(0o2451)).unwrap();
        std::os::unix::fs::chown(side.at("a"), Some(70), Some(71)).ok();
        side
    }

    fn at(&self, path: &str) -> PathBuf {
        self.home.path().join("pool/v").join(path)
    }

    async fn serve(&self, access: Access, line: Line) -> anyhow::Result<()> {
        let pool = self.home.path().join("pool").to_str().unwrap().to_owned();
        let directory =
            VolumeDirectory { pool, source: "v".into(), made: true, pool_is_marked: false };
        let ticket = Ticket { volume: VolumeId(1), transfer: Version(1), access };
        self.storage.offer(
            [(ticket.volume, Offer { transfer: ticket.transfer, access, directory })].into(),
        );
        self.storage.serve(ticket, line, |_, _| {}).await
    }

    /// Returns how many bytes of blocks were sent.
    async fn copy_to(&self, target: &Self) -> usize {
        let ((source, mut near), (mut far, filled)) = (Line::pair(), Line::pair());
        let there = async move {
            let mut sent = 0;
            while let Some(part) = near.from.recv().await {
                sent += if let Part::Block(.., bytes) = &part { bytes.len() } else { 0 };
                far.to.send(part).await.ok();
            }
            sent
        };
        let back = async move {
            while let Some(part) = far.from.recv().await {
                near.to.send(part).await.ok();
            }
        };
        let (_, result, sent, ()) = tokio::join!(
            self.serve(Access::Send, source),
            target.serve(Access::Fill, filled),
            there,
            back
        );
        result.unwrap();
        assert_eq!(target.describe(), self.describe());
        sent
    }

    async fn save(&self) -> Vec<u8> {
        let ((own, mut client), mut archive) = (Line::pair(), Vec::new());
        client.to.send(Part::Size(77)).await.unwrap();
        let read = async {
            while let Some(Part::Archive(piece)) = client.from.recv().await {
                archive.extend(piece);
            }
        };
        tokio::join!(self.serve(Access::Save, own), read).0.unwrap();
        archive
    }

    async fn load(archive: &[u8]) -> Result<Self, String> {
        let (side, (own, client)) = (Self::new(), Line::pair());
        let pieces = archive
            .chunks(5000)
            .chain([&[][..]])
            .map(|it| Part::Archive(Bytes::copy_from_slice(it)));
        let write = async {
            for part in pieces {
                client.to.send(part).await.ok();
            }
        };
        let result = tokio::join!(side.serve(Access::Load, own), write).0;
        result.map(|()| side).map_err(|cause| format!("{cause:#}"))
    }

    fn describe(&self) -> Vec<String> {
        let mut all = Vec::new();
        let mut visit = |entry: tree::Entry, file: Pinned| {
            let what = match entry.kind {
                Kind::Directory { .. } => String::new(),
                Kind::File { size, allocated, .. } => {
                    format!(
                        "{} {:x}",
                        allocated < size,
                        twox_hash::XxHash3_64::oneshot(&fs::read(file.handle())?)
                    )
                }
                ref other => format!("{other:?}"),
            };
            let mut value = [0; 3];
            getxattr(file.handle(), "user.a=b", &mut value).ok();
            all.push(format!(
                "{:?} {what} {value:?} {:?} {}",
                entry.path(),
                entry.meta,
                file.metadata()?.nlink()
            ));
            Ok(())
        };
        walk(&Pinned::open(&self.at("")).unwrap(), &mut visit).unwrap();
        all
    }
}

#[tokio::test]
async fn a_copy_is_the_same_and_later_passes_send_only_what_differs() {
    let (source, target) = (Side::furnished(), Side::new());
    assert!(source.copy_to(&target).await > 700_000);
    assert!(target.at("sparse").metadata().unwrap().blocks() * 512 < 64 << 10);
    assert_eq!(source.copy_to(&target).await, 0);

    // A link is parted, kinds change, and a file changes while its size and its time stay.
    fs::remove_file(source.at("twin"))
        .and_then(|()| fs::write(source.at("twin"), "other"))
        .unwrap();
    fs::remove_file(source.at("link")).and_then(|()| fs::create_dir(source.at("link"))).unwrap();
    fs::remove_dir_all(source.at("a").join("long".repeat(40))).unwrap();
    let sparse = File::options().write(true).open(source.at("sparse")).unwrap();
    let time = sparse.metadata().and_then(|it| it.modified()).unwrap();
    sparse.write_all_at(b"y", 1 << 20).and_then(|()| sparse.set_modified(time)).unwrap();
    assert_eq!(source.copy_to(&target).await, line::BLOCK_BYTES + "other".len());

    // A node that has restarted remembers no pass.
    let target = Side { storage: Storage::new(target.home.path()), home: target.home };
    assert_eq!(source.copy_to(&target).await, 0);
}

#[tokio::test]
async fn an_archive_restores_the_same_files_and_is_one_that_tar_reads() {
    let source = Side::furnished();
    let archive = source.save().await;
    assert!(
        size_in_head(&archive[..HEAD_BYTES]) == Some(77) && (archive.len() as u64) < SPARSE_BYTES
    );
    assert_eq!(Side::load(&archive).await.unwrap().describe(), source.describe());

    let (other, file) = (Side::new(), source.home.path().join("archive"));
    fs::write(&file, archive).unwrap();
    let tar = |words: &str| {
        crate::os::program::run(
            Command::new("tar")
                .arg("-f")
                .arg(&file)
                .args(words.split(' '))
                .current_dir(other.at("")),
        )
        .unwrap()
    };
    tar("--extract --xattrs --same-permissions --numeric-owner");
    assert_eq!(other.describe(), source.describe());
    tar("--create --xattrs --format=pax .");
    assert_eq!(
        Side::load(&fs::read(&file).unwrap()).await.unwrap().describe().len(),
        source.describe().len()
    );
}

#[tokio::test]
async fn an_archive_that_is_cut_or_changed_anywhere_is_refused() {
    let source = Side::new();
    fs::write(source.at("rows"), "a row").unwrap();
    let archive = source.save().await;
    for at in (0..archive.len()).step_by(256) {
        let mut changed = archive.clone();
        changed[at + 3] ^= 4;
        for bad in [&archive[..at], &changed] {
            let refusal = Side::load(bad).await.err().unwrap_or_default();
            assert!(refusal.contains("damaged"), "at {at}, with {} bytes: {refusal}", bad.len());
        }
    }
}

#[tokio::test]
async fn no_path_of_an_archive_leads_outside() {
    use tar::EntryType::{Link, Regular, Symlink};
    let outside = tempfile::tempdir().unwrap();
    let (out, victim) = (outside.path().to_str().unwrap(), outside.path().join("victim"));
    fs::write(&victim, "kept").unwrap();
    let victim = victim.to_str().unwrap();
    let cases: [&[_]; 6] = [
        &[(Regular, "../../escaped", "")],
        &[(Regular, victim, "")],
        &[(Link, "name", victim)],
        &[(Symlink, "door", out), (Regular, "door/victim", "")],
        &[(Symlink, "door", out), (Link, "name", "door/victim")],
        &[(Symlink, "door", victim), (Regular, "door", ""), (Regular, "..", "")],
    ];
    for case in cases {
        let mut archive = tar::Builder::new(Vec::new());
        for &(kind, path, target) in case {
            let mut header = tar::Header::new_gnu();
            header.set_metadata(&outside.path().metadata().unwrap());
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.set_link_name_literal(target).unwrap();
            header.set_entry_type(kind);
            header.set_cksum();
            archive.append(&header, std::io::empty()).unwrap();
        }
        let refusal = Side::load(&archive.into_inner().unwrap()).await.err().unwrap();
        assert!(refusal.contains("outside the volume"), "{case:?}: {refusal}");
        assert_eq!(fs::read_to_string(victim).unwrap(), "kept");
    }
}

#[tokio::test]
async fn an_archive_with_the_attributes_of_macos_is_restored_without_them() {
    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_ustar());
    archive.append_pax_extensions([("SCHILY.xattr.com.apple.provenance", &b"mac"[..])]).unwrap();
    header.set_metadata(&tempfile::tempfile().unwrap().metadata().unwrap());
    header.set_size(5);
    archive.append_data(&mut header, "rows", &b"a row"[..]).unwrap();
    let side = Side::load(&archive.into_inner().unwrap()).await.unwrap();
    assert_eq!(fs::read_to_string(side.at("rows")).unwrap(), "a row");
}
