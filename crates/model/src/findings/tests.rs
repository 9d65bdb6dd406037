use proptest::prelude::*;

use super::*;

/// Resources of one type with one attribute, each in a workspace of its own.
#[derive(Default)]
struct World {
    objects: [Option<u8>; 2],
    /// What each resource's state holds.
    stored: [Option<u8>; 2],
    histories: [Option<History>; 2],
    clock: i64,
}

fn place(resource: usize) -> Place {
    Place { workspace: uuid::Uuid::from_u128(resource as u128).into(), address: "a.b".into() }
}

fn update(found: u8, wanted: u8) -> Intent {
    let attribute =
        Attribute { path: "size".into(), found: found.to_string(), wanted: Some(wanted.to_string()), is_common: false };
    Intent {
        address: "a.b".into(),
        kind: "a".into(),
        deed: Deed::Update,
        moved_from: None,
        is_requested: false,
        has_drifted: false,
        keeps_id: true,
        attributes: vec![attribute],
        wanted: wanted.to_string(),
        // As every `random_password` has.
        marks: [Mark { name: "id".into(), digest: "none".into(), is_local: false }].into(),
    }
}

fn look<'a>(resource: usize, intents: &'a Intents, code: &str) -> Look<'a> {
    let inputs = Inputs { code: code.into(), variables: String::new(), data: String::new() };
    Look { workspace: place(resource).workspace, intents, inputs, state: None, is_recheck: false }
}

impl World {
    /// Plans and applies a resource that manages `object`.
    fn run(&mut self, resource: usize, object: usize, wanted: u8) -> Vec<Kind> {
        let found = self.objects[object];
        let has_drifted = self.stored[resource].is_some_and(|stored| Some(stored) != found);
        let intent = match found.filter(|_| self.stored[resource].is_some()) {
            Some(found) if found == wanted => return Vec::new(),
            Some(found) => Intent { has_drifted, ..update(found, wanted) },
            None => Intent { deed: Deed::Create, attributes: Vec::new(), has_drifted, ..update(0, wanted) },
        };
        let intents = Intents { has_drift: has_drifted, ..Intents::default() };
        let (look, mut kinds) = (look(resource, &intents, &wanted.to_string()), Vec::new());
        if let Some(own) = &self.histories[resource] {
            let other = self.histories[1 - resource].as_ref();
            let rivalry = other.and_then(|other| own.contends(&look, &intent, (&place(1 - resource), other)));
            kinds.extend(rivalry.map(|_| Kind::Contended).or(own.never_converges(&look, &intent).map(|it| it.kind())));
        }
        self.clock += 1;
        let at = DateTime::from_timestamp(self.clock, 0).unwrap();
        let applied =
            Applied { run: RunId::generate(), at, look: &look, intent: &intent, id_change: None, state: None };
        self.histories[resource] = Some(applied.after(self.histories[resource].as_ref()).0);
        (self.objects[object], self.stored[resource]) = (Some(wanted), Some(wanted));
        kinds
    }
}

#[test]
fn two_resources_that_manage_one_object_contend_once_each_has_undone_the_other() {
    let mut world = World::default();
    let seen = [0, 1, 0, 1, 0].map(|resource| world.run(resource, 0, resource as u8 + 5));
    assert_eq!(seen, [vec![], vec![], vec![], vec![Kind::Contended], vec![Kind::Contended]]);
}

#[test]
fn changes_by_hand_raise_nothing_however_often_they_are_repaired() {
    let mut world = World::default();
    for _ in 0..6 {
        world.objects[0] = Some(9);
        assert_eq!(world.run(0, 0, 5), []);
    }
}

#[test]
fn drift_that_comes_back_is_judged_right_after_its_apply() {
    let (drifted, intents) =
        (Intent { has_drifted: true, ..update(1, 2) }, Intents { has_drift: true, ..Intents::default() });
    let (history, later) = (History { was_repeat: true, ..history_of(&drifted, 0) }, look(0, &intents, ""));
    // The second is a resource that changes only because one that it depends on has drifted.
    for intent in [&drifted, &update(1, 2)] {
        assert!(history.never_converges(&later, intent).is_none() && history.needs_recheck(&later, intent));
    }
    assert!(history.never_converges(&Look { is_recheck: true, ..look(0, &intents, "") }, &drifted).is_some());

    let rewritten = History { rewrite: Some(drifted.clone()), ..history.clone() };
    assert!(rewritten.expects(&drifted) && !history.expects(&drifted));
    assert!(!rewritten.expects(&Intent { has_drifted: true, ..update(7, 2) }));

    // A file in the checkout is still there right after the apply, and gone in every later job.
    let marks = [Mark { name: "filename".into(), digest: "a".into(), is_local: true }].into();
    let file = Intent { deed: Deed::Create, attributes: Vec::new(), marks, ..drifted };
    assert!(history.never_converges(&later, &file).is_some() && !history.needs_recheck(&later, &file));
}

fn history_of(intent: &Intent, second: i64) -> History {
    let (intents, at) = (Intents::default(), DateTime::from_timestamp(second, 0).unwrap());
    Applied { run: RunId::generate(), at, look: &look(0, &intents, ""), intent, id_change: None, state: None }
        .after(None)
        .0
}

#[test]
fn a_change_is_no_repeat_after_a_clean_plan_or_beside_a_replacement_that_was_asked_for() {
    let (intent, plain) = (update(1, 2), Intents::default());
    let asked = Intents { list: vec![Intent { is_requested: true, ..update(3, 4) }], ..plain.clone() };
    let history = history_of(&intent, 0);
    assert!(history.never_converges(&look(0, &plain, ""), &intent).is_some());
    assert!(history.never_converges(&look(0, &asked, ""), &intent).is_none());
    assert!(History { has_settled: true, ..history }.never_converges(&look(0, &plain, ""), &intent).is_none());
}

#[test]
fn objects_that_vanish_contend_for_one_file_but_not_for_a_shared_bucket_or_name() {
    let contend = |ours: &[(&str, &str)], theirs: &[(&str, &str)]| {
        let [ours, theirs] = [(ours, 1), (theirs, 2)].map(|(marks, wanted)| Intent {
            deed: Deed::Create,
            has_drifted: true,
            attributes: Vec::new(),
            marks: marks
                .iter()
                .map(|&(name, digest)| Mark { name: name.into(), digest: digest.into(), is_local: false })
                .collect(),
            ..update(0, wanted)
        });
        let (own, intents) = (History { repairs: 0, ..history_of(&ours, 0) }, Intents::default());
        [0, 1].map(|repairs| {
            History { repairs, ..own.clone() }
                .contends(&look(0, &intents, ""), &ours, (&place(1), &history_of(&theirs, 1)))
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
        let (intents, intent, mut history) = (Intents::default(), Intent { keeps_id, ..update(1, 2) }, None);
        let seen = [("A", "B"), ("B", "A")].map(|(from, to)| {
            let (change, look) =
                (IdChange { address: "a.b".into(), from: from.into(), to: to.into() }, look(0, &intents, to));
            let applied = Applied {
                run: RunId::generate(),
                at: Utc::now(),
                look: &look,
                intent: &intent,
                id_change: Some(&change),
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
    fn resources_with_objects_of_their_own_raise_nothing(runs in prop::collection::vec((0..2usize, 2..5u8), 0..40)) {
        let mut world = World::default();
        for (resource, wanted) in runs {
            prop_assert_eq!(world.run(resource, resource, wanted), []);
        }
    }
}
