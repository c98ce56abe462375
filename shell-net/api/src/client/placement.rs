//! The calls that ask where workloads would run, hold room for them, and move them.

use std::time::Duration;

use berth_core::model::{FullName, Name};
use berth_file::units::format_duration;
use reqwest::Method;
use serde_json::json;

use super::failover::Expected;
use super::transport::Call;
use super::{Answer, Client, workload_path};
use crate::explain::{ExplainQuery, Explanation, FileQuestion};
use crate::life::{Destination, Extension, Moving};
use crate::list::{List, ListQuery};
use crate::plan::{ApplyPlan, PlanQuestion};
use crate::reservations::{Cancelled, NewReservation, Reservation, ReservationRenewal};
use crate::sandboxes::{NewSandbox, Sandbox};
use crate::status::workload::Workload;
use crate::workloads::Applied;

impl Client {
    pub async fn plan(&mut self, question: &PlanQuestion) -> Answer<ApplyPlan> {
        self.ask("plan", question).await
    }

    pub async fn explain(&mut self, name: &FullName, query: &ExplainQuery) -> Answer<Explanation> {
        self.fetch(&Call::read(format!("{}/explain", workload_path(name)), query)).await
    }

    pub async fn explain_file(&mut self, question: &FileQuestion) -> Answer<Explanation> {
        self.ask("explain", question).await
    }

    pub async fn touch(&mut self, name: &FullName) -> Answer<Workload> {
        self.post(format!("{}/touch", workload_path(name)), &json!({})).await
    }

    pub async fn extend(&mut self, name: &FullName, by: Duration) -> Answer<Workload> {
        let extension = Extension { by: format_duration(by) };
        self.post(format!("{}/extend", workload_path(name)), &extension).await
    }

    pub async fn switch(&mut self, name: &FullName, to: &Destination) -> Answer<Moving> {
        self.post(format!("{}/switch", workload_path(name)), to).await
    }

    pub async fn giveback(&mut self, name: &FullName) -> Answer<Moving> {
        self.post(format!("{}/giveback", workload_path(name)), &json!({})).await
    }

    /// Creates a sandbox, and returns it once it is ready, or as it is after `wait`.
    pub async fn create_sandbox(
        &mut self,
        namespace: &Name,
        new: &NewSandbox,
        wait: Duration,
    ) -> Answer<Sandbox> {
        let path = format!("namespaces/{namespace}/sandboxes?wait={}ms", wait.as_millis());
        let mut call = Call::change(Method::POST, path).with_body(new);
        call.wait = Expected::Poll(wait);
        self.fetch(&call).await
    }

    pub async fn reserve(&mut self, new: &NewReservation) -> Answer<Reservation> {
        self.post("reservations", new).await
    }

    pub async fn reservations(&mut self, query: &ListQuery) -> Answer<List<Reservation>> {
        self.list("reservations", query).await
    }

    pub async fn reservation(&mut self, name: &FullName) -> Answer<Reservation> {
        self.read(reservation_path(name), false).await
    }

    pub async fn renew(
        &mut self,
        name: &FullName,
        renewal: &ReservationRenewal,
    ) -> Answer<Reservation> {
        self.post(format!("{}/renew", reservation_path(name)), renewal).await
    }

    pub async fn promote(&mut self, name: &FullName) -> Answer<Applied> {
        self.post(format!("{}/promote", reservation_path(name)), &json!({})).await
    }

    pub async fn cancel(&mut self, name: &FullName) -> Answer<Cancelled> {
        self.fetch(&Call::change(Method::DELETE, reservation_path(name))).await
    }
}

fn reservation_path(reservation: &FullName) -> String {
    format!("namespaces/{}/reservations/{}", reservation.namespace, reservation.name)
}
