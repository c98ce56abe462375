//! Whether anything is left of a tree once its init has ended. A process ends with its init. A
//! resource that can outlive its driver is gone only on a driver's word, and until then it has a
//! record on disk, by which the next keeper inherits it.

use super::Launch;
use crate::model::spec::{Driver, Hook};
use crate::model::{Exit, Part, TreeId};

/// What a keeper's shell has seen of a tree's init, or its driver, which has now ended.
pub struct InitEnd {
    pub tree: TreeId,
    /// The shell need keep it only for a tree that [has a driver](Launch::is_driven).
    pub launch: Option<Box<Launch>>,
    /// Whether the init was given its launch, and so may have started something.
    pub released: bool,
    /// This is set if the driver was only to stop the resource. It is the exit to report if that
    /// has succeeded.
    pub cleans: Option<Exit>,
    /// The init's own word that the tree has ended, and how.
    pub reported: Option<Exit>,
    /// The driver's own word that it could not stop the resource, and why.
    pub stop_failure: Option<String>,
    /// How the init itself ended.
    pub status: Exit,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Remains {
    /// Give the keeper `Input::Exited`.
    Nothing(Exit),
    /// It may still run inside its container. Give the keeper `Input::StopFailed` with this reason.
    Stranded(String),
    /// The driver died without a word. Make another, which only cleans, with this exit.
    Unknown(Box<Launch>, Exit),
    /// Give the keeper `Input::StopFailed` with this reason. The resource has no driver until it is
    /// next told to stop, so that a stop which always fails does not spin.
    Abandoned(Box<Launch>, String),
}

impl InitEnd {
    pub fn remains(self) -> Remains {
        let Self { tree, launch, released, cleans, reported, stop_failure, status } = self;
        let died = || format!("its driver {status}");
        let is_guest = launch.as_ref().is_some_and(|launch| launch.container().is_some());
        if is_guest && released && reported.is_none() && !tree.part.is_harmless() {
            return Remains::Stranded(stop_failure.unwrap_or_else(died));
        }
        match (launch.filter(|launch| launch.is_recorded()), cleans, reported, stop_failure) {
            (Some(launch), .., Some(cause))
            | (Some(launch), Some(_), Some(Exit::NotStarted(cause)), _) => {
                Remains::Abandoned(launch, cause)
            }
            (Some(launch), Some(_), None, _) => Remains::Abandoned(launch, died()),
            (Some(launch), None, None, _) if released => Remains::Unknown(launch, status),
            (_, cleaned, reported, _) => Remains::Nothing(cleaned.or(reported).unwrap_or(status)),
        }
    }
}

impl Launch {
    /// Whether it needs a driver, and not an init that starts it as a child.
    pub fn is_driven(&self) -> bool {
        !matches!(self.driver, Driver::Process { .. })
            || self.container().is_some()
            || self.adopts().is_some()
    }

    /// Whether it has a record, from before its start until its stop is confirmed. What runs inside
    /// a container needs none, since it ends with the container.
    pub fn is_recorded(&self) -> bool {
        let lasts = matches!(
            self.driver,
            Driver::Address { .. } | Driver::Script { .. } | Driver::Container(_)
        );
        (lasts || self.adopts().is_some()) && self.container().is_none()
    }
}

impl Part {
    /// Whether the command changes nothing, and so may be left to end with its container.
    pub fn is_harmless(self) -> bool {
        matches!(self, Self::Check(_) | Self::Hook(_, Hook::Eligible))
    }
}
