//! Whether an instance may go on a node, why one cannot, and the queue of groups that wait for
//! room. The leader's planner makes the choices, and these rules check them.

mod admission;
mod explain;
mod fit;
mod queue;

pub use admission::{Admission, Begun, Likeness, QueuedApply};
pub use explain::explain;
pub(crate) use explain::{why_not_among, why_waiting};
pub(crate) use fit::{Fit, Want, allows, check_seat, fit};
pub(crate) use queue::{QueueCommand, execute_queue};
