use berth_sim::scenario::{Action, Operation, Step};
use berth_sim::{Rule, Sabotage, Scenario, generate, run, shrink};
use strum::IntoEnumIterator;

use crate::{load, scenarios_dir};

fn broken_rule(scenario: Scenario) -> Option<Rule> {
    run(scenario).violation.map(|violation| violation.rule)
}

#[test]
fn each_checker_fails_when_the_world_breaks_an_assumption_and_only_then() {
    for rule in Rule::iter().filter(|&rule| rule != Rule::Panic) {
        let mut scenario = load(&scenarios_dir().join(format!("broken/{rule}.toml")));
        assert_eq!(broken_rule(scenario.clone()), Some(rule));

        scenario.rules.clear();
        let breaks =
            |step: &Step| matches!(&step.action, Action::Fault(f) if f.breaks_an_assumption());
        scenario.steps.retain(|step| !breaks(step));
        assert_eq!(broken_rule(scenario), None, "{rule}");
    }
}

#[test]
fn a_state_that_differs_is_reported_with_the_record_that_does() {
    let violation = run(load(&scenarios_dir().join("broken/replicas.toml"))).violation.unwrap();
    assert!(violation.detail.contains(" in place of "), "{violation}");
}

#[test]
fn the_report_of_a_bad_answer_ends_with_that_answer() {
    let run = run(load(&scenarios_dir().join("broken/forgotten_answer.toml")));
    let (report, client) = (run.failure_report().unwrap(), run.trace.culprit.unwrap());
    assert!(report.contains("answered by n"), "{report}");
    assert!(report.lines().last().unwrap().contains(&format!("client {client} gets")), "{report}");
}

#[test]
fn a_panic_is_a_violation_and_not_the_end_of_a_sweep() {
    let unknown = Operation::Apply(vec!["nothing".parse().unwrap()]);
    let steps = vec![Step::new(Default::default(), Action::Operation(unknown))];
    assert_eq!(broken_rule(Scenario { steps, ..Scenario::default() }), Some(Rule::Panic));
}

#[test]
fn a_failing_seed_shrinks_to_a_file_of_ten_steps_or_fewer_that_still_fails() {
    let runs = (0..100).map(|seed| run(generate(seed, Some(Sabotage::DeafKeeper))));
    let mut failures =
        runs.filter(|run| run.violation.as_ref().is_some_and(|v| v.rule == Rule::Grants));
    let failure = failures.find(|run| run.scenario.steps.len() > 30).unwrap();

    let shrunk = shrink(failure, &|_| {});
    let file: Scenario = shrunk.scenario.to_string().parse().unwrap();
    assert!(file.steps.len() <= 10, "{file}");
    assert_eq!(broken_rule(file), Some(Rule::Grants));
}
