use proptest::prelude::*;

use super::*;

/// Two resources of one type with one attribute, each in its own workspace.
#[derive(Default)]
struct Simulation {
    objects: [Option<u8>; 2],
    /// What each resource's state holds.
    stored: [Option<u8>; 2],
    histories: [Option<History>; 2],
    clock: i64,
}

fn place(resource: usize) -> Place {
    Place { workspace: uuid::Uuid::from_u128(resource as u128).into(), address: "a.b".into() }
}

fn update(found: u8, wanted: u8) -> PlannedChange {
    let attribute =
        Attribute { path: "size".into(), found: found.to_string(), wanted: Some(wanted.to_string()), is_common: false };
    PlannedChange {
        address: "a.b".into(),
        kind: "a".into(),
        action: ChangeAction::Update,
        moved_from: None,
        is_requested: false,
        has_drifted: false,
        keeps_id: true,
        attributes: vec![attribute],
        wanted: wanted.to_string(),
        // Every `random_password` has this same id.
        identifiers: [Identifier { name: "id".into(), digest: "none".into(), is_local: false }].into(),
    }
}

fn context<'a>(resource: usize, planned_changes: &'a PlannedChanges, code: &str) -> PlanContext<'a> {
    let inputs = Inputs { code: code.into(), variables: String::new(), data: String::new() };
    PlanContext { workspace: place(resource).workspace, planned_changes, inputs, state: None, is_recheck: false }
}

impl Simulation {
    /// Plans and applies a resource that manages `object`.
    fn run(&mut self, resource: usize, object: usize, wanted: u8) -> Vec<Kind> {
        let found = self.objects[object];
        let has_drifted = self.stored[resource].is_some_and(|stored| Some(stored) != found);
        let change = match found.filter(|_| self.stored[resource].is_some()) {
            Some(found) if found == wanted => return Vec::new(),
            Some(found) => PlannedChange { has_drifted, ..update(found, wanted) },
            None => {
                PlannedChange { action: ChangeAction::Create, attributes: Vec::new(), has_drifted, ..update(0, wanted) }
            }
        };
        let planned_changes = PlannedChanges { has_drift: has_drifted, ..PlannedChanges::default() };
        let (context, mut kinds) = (context(resource, &planned_changes, &wanted.to_string()), Vec::new());
        if let Some(own) = &self.histories[resource] {
            let other = self.histories[1 - resource].as_ref();
            let rivalry =
                other.and_then(|other| own.contended_attributes(&context, &change, (&place(1 - resource), other)));
            kinds.extend(
                rivalry.map(|_| Kind::Contended).or(own.never_converges(&context, &change).map(|it| it.kind())),
            );
        }
        self.clock += 1;
        let at = DateTime::from_timestamp(self.clock, 0).unwrap();
        let applied =
            Applied { run: RunId::generate(), at, context: &context, change: &change, id_change: None, state: None };
        self.histories[resource] = Some(applied.after(self.histories[resource].as_ref()).0);
        (self.objects[object], self.stored[resource]) = (Some(wanted), Some(wanted));
        kinds
    }
}

#[test]
fn two_resources_that_manage_one_object_contend_once_each_has_undone_the_other() {
    let mut simulation = Simulation::default();
    let seen = [0, 1, 0, 1, 0].map(|resource| simulation.run(resource, 0, resource as u8 + 5));
    assert_eq!(seen, [vec![], vec![], vec![], vec![Kind::Contended], vec![Kind::Contended]]);
}

#[test]
fn manual_changes_raise_no_finding_however_often_they_are_repaired() {
    let mut simulation = Simulation::default();
    for _ in 0..6 {
        simulation.objects[0] = Some(9);
        assert_eq!(simulation.run(0, 0, 5), []);
    }
}

#[test]
fn recurring_drift_is_decided_by_the_plan_right_after_its_apply() {
    let (drifted, planned_changes) = (
        PlannedChange { has_drifted: true, ..update(1, 2) },
        PlannedChanges { has_drift: true, ..PlannedChanges::default() },
    );
    let (history, later) = (History { was_repeat: true, ..history_of(&drifted, 0) }, context(0, &planned_changes, ""));
    // The second is a resource that changes only because one that it depends on has drifted.
    for change in [&drifted, &update(1, 2)] {
        assert!(history.never_converges(&later, change).is_none() && history.needs_recheck(&later, change));
    }
    assert!(
        history
            .never_converges(&PlanContext { is_recheck: true, ..context(0, &planned_changes, "") }, &drifted)
            .is_some()
    );

    let rewritten = History { rewrite: Some(drifted.clone()), ..history.clone() };
    assert!(rewritten.is_expected_drift(&drifted) && !history.is_expected_drift(&drifted));
    assert!(!rewritten.is_expected_drift(&PlannedChange { has_drifted: true, ..update(7, 2) }));

    // A file in the checkout still exists right after the apply, but is gone in every later job.
    let identifiers = [Identifier { name: "filename".into(), digest: "a".into(), is_local: true }].into();
    let file = PlannedChange { action: ChangeAction::Create, attributes: Vec::new(), identifiers, ..drifted };
    assert!(history.never_converges(&later, &file).is_some() && !history.needs_recheck(&later, &file));
}

fn history_of(change: &PlannedChange, second: i64) -> History {
    let (planned_changes, at) = (PlannedChanges::default(), DateTime::from_timestamp(second, 0).unwrap());
    Applied {
        run: RunId::generate(),
        at,
        context: &context(0, &planned_changes, ""),
        change,
        id_change: None,
        state: None,
    }
    .after(None)
    .0
}

#[test]
fn a_change_is_not_a_repeat_after_a_clean_plan_or_beside_a_requested_replacement() {
    let (change, plain) = (update(1, 2), PlannedChanges::default());
    let asked = PlannedChanges { list: vec![PlannedChange { is_requested: true, ..update(3, 4) }], ..plain.clone() };
    let history = history_of(&change, 0);
    assert!(history.never_converges(&context(0, &plain, ""), &change).is_some());
    assert!(history.never_converges(&context(0, &asked, ""), &change).is_none());
    assert!(History { has_settled: true, ..history }.never_converges(&context(0, &plain, ""), &change).is_none());
}

#[test]
fn objects_that_vanish_contend_for_one_file_but_not_for_a_shared_bucket_or_name() {
    let contend = |ours: &[(&str, &str)], theirs: &[(&str, &str)]| {
        let [ours, theirs] = [(ours, 1), (theirs, 2)].map(|(identifiers, wanted)| PlannedChange {
            action: ChangeAction::Create,
            has_drifted: true,
            attributes: Vec::new(),
            identifiers: identifiers
                .iter()
                .map(|&(name, digest)| Identifier { name: name.into(), digest: digest.into(), is_local: false })
                .collect(),
            ..update(0, wanted)
        });
        let (own, planned_changes) = (History { repairs: 0, ..history_of(&ours, 0) }, PlannedChanges::default());
        [0, 1].map(|repairs| {
            History { repairs, ..own.clone() }
                .contended_attributes(&context(0, &planned_changes, ""), &ours, (&place(1), &history_of(&theirs, 1)))
                .is_some()
        })
    };
    assert_eq!(contend(&[("filename", "a")], &[("filename", "a")]), [true, true]);
    assert_eq!(contend(&[("name", "a")], &[("name", "a")]), [false, true]);
    assert_eq!(contend(&[("bucket", "a"), ("key", "1")], &[("bucket", "a"), ("key", "2")]), [false, false]);
}

#[test]
fn an_id_may_change_and_return_only_if_the_plan_and_the_code_say_so() {
    for (keeps_id, expected) in
        [(true, [vec![Kind::IdChanged], vec![Kind::IdChanged, Kind::Contended]]), (false, [vec![], vec![]])]
    {
        let (planned_changes, change, mut history) =
            (PlannedChanges::default(), PlannedChange { keeps_id, ..update(1, 2) }, None);
        let seen = [("A", "B"), ("B", "A")].map(|(from, to)| {
            let (id_change, context) = (
                IdChange { address: "a.b".into(), from: from.into(), to: to.into() },
                context(0, &planned_changes, to),
            );
            let applied = Applied {
                run: RunId::generate(),
                at: Utc::now(),
                context: &context,
                change: &change,
                id_change: Some(&id_change),
                state: None,
            };
            let (next, found) = applied.after(history.as_ref());
            history = Some(next);
            Vec::from_iter(found.iter().map(Evidence::kind))
        });
        assert_eq!(seen, expected);
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn resources_with_separate_objects_raise_no_finding(runs in prop::collection::vec((0..2usize, 2..5u8), 0..40)) {
        let mut simulation = Simulation::default();
        for (resource, wanted) in runs {
            prop_assert_eq!(simulation.run(resource, resource, wanted), []);
        }
    }
}
