//! Making one list of hosts and groups from what several states declare and contain.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use super::reading::{Declared, Machine};
use super::{Group, Host, Inventory, Network, Options, Origin, Reading, Variables, derived_group, host_name};

const ADDRESS: &str = "ansible_host";
const MOST_TYPES_NAMED: usize = 40;

/// A host whose name may not be its own yet.
#[derive(Default)]
struct Draft {
    /// In order of preference. The first that no other host wants is taken.
    names: Vec<String>,
    /// The positions of the states that it was found in.
    origins: BTreeSet<usize>,
    is_declared: bool,
    has_machine: bool,
    host: Host,
}

impl Draft {
    fn target(&self) -> &str {
        self.host.variables.get(ADDRESS).unwrap_or(&self.names[0])
    }
}

/// Whether it means the same machine in any workspace. Dev and prod may each have their own `db` or 10.0.1.10.
fn is_global(target: &str) -> bool {
    match target.parse() {
        Ok(IpAddr::V4(ip)) => !ip.is_private() && !ip.is_loopback(),
        Ok(IpAddr::V6(ip)) => !ip.is_unique_local() && !ip.is_loopback(),
        Err(_) => target.contains('.'),
    }
}

fn tag_groups(tags: &BTreeMap<String, String>) -> impl Iterator<Item = String> {
    tags.iter().map(|(key, value)| derived_group(&["tag", key, value]))
}

fn place(host: &mut Host, origin: &Origin) {
    if !origin.workspace.is_empty() {
        host.variables.entry("furrow_workspace".into()).or_insert(origin.workspace.clone());
        host.groups
            .extend([["workspace", &origin.workspace], ["project", &origin.project]].map(|it| derived_group(&it)));
        host.groups.extend(tag_groups(&origin.tags));
    }
}

/// The keys to which the two give different values.
fn conflicts<'a>(one: &'a Variables, other: &'a Variables) -> Vec<&'a str> {
    one.iter()
        .filter(|(key, value)| other.get(*key).is_some_and(|it| it != *value))
        .map(|(key, _)| key.as_str())
        .collect()
}

#[derive(Default)]
struct Builder {
    drafts: Vec<Draft>,
    /// The declared hosts by each name and address that they go by, in lower case.
    known_as: HashMap<String, Vec<usize>>,
    /// The names that twins have taken.
    twins: BTreeSet<String>,
    notes: Vec<String>,
}

impl Builder {
    fn called(&self, word: &str) -> impl Iterator<Item = usize> + use<'_> {
        self.known_as.get(&word.to_lowercase()).into_iter().flatten().copied()
    }

    fn merge(&mut self, name: &str, into: &mut Variables, more: Variables) {
        let keys = conflicts(into, &more).join(", ");
        self.notes.extend(
            (!keys.is_empty()).then(|| format!("{name} is declared with several values of {keys}. The first is used.")),
        );
        more.into_iter().for_each(|(key, value)| _ = into.entry(key).or_insert(value));
    }

    fn declare(&mut self, (at, origin): (usize, &Origin), Declared { name, groups, variables }: Declared) {
        let target = variables.get(ADDRESS).unwrap_or(&name).clone();
        let is_same = |it: &Draft| {
            let agrees = it.target() == target && conflicts(&it.host.variables, &variables).is_empty();
            it.names[0] == name && (it.origins.contains(&at) || agrees && is_global(&target))
        };
        let same = self.called(&name).find(|&index| is_same(&self.drafts[index]));
        let index = same.unwrap_or_else(|| {
            let names = vec![name.clone(), host_name(&format!("{}.{name}", origin.workspace))];
            self.drafts.push(Draft { names, is_declared: true, ..Draft::default() });
            self.drafts.len() - 1
        });
        for word in [&name, &target] {
            let known = self.known_as.entry(word.to_lowercase()).or_default();
            known.extend((!known.contains(&index)).then_some(index));
        }
        let mut host = std::mem::take(&mut self.drafts[index].host);
        self.merge(&name, &mut host.variables, variables);
        host.groups.extend(groups);
        place(&mut host, origin);
        self.drafts[index].host = host;
        self.drafts[index].origins.insert(at);
    }

    /// The declared hosts that describe the machine. Names and private addresses say so only within one state.
    fn describing(&self, at: usize, machine: &Machine, by_name: bool) -> BTreeSet<usize> {
        let near = |word| self.called(word).filter(move |&index| self.drafts[index].origins.contains(&at));
        let public = machine.addresses.public.iter().flat_map(|address| self.called(address));
        let found: BTreeSet<_> = match by_name {
            true => near(&host_name(&machine.name)).collect(),
            false => public.chain(machine.addresses.private.iter().flat_map(|address| near(address))).collect(),
        };
        found.into_iter().filter(|&index| !self.drafts[index].has_machine).collect()
    }

    fn add_machine(
        &mut self,
        (at, origin): (usize, &Origin),
        machine: &Machine,
        mut hosts: BTreeSet<usize>,
        network: Network,
    ) {
        let [public, private] = [&machine.addresses.public, &machine.addresses.private].map(|all| all.first());
        let address = if network == Network::Public { public.or(private) } else { private.or(public) };
        if hosts.is_empty() {
            let (name, workspace) = (&machine.name, &origin.workspace);
            let keyed = machine.key.as_ref().map(|key| format!("{name}-{key}"));
            let resource = machine.address.replace(['"', ']'], "").replace('[', ".");
            let placed = [name, keyed.as_ref().unwrap_or(name), &resource].map(|name| format!("{workspace}.{name}"));
            let placed = placed.into_iter().filter(|_| !workspace.is_empty());
            let names = [name.clone()].into_iter().chain(keyed.clone()).chain(placed).chain([resource.clone()]);
            let names = names.map(|name| host_name(&name)).collect();
            self.drafts.push(Draft { names, ..Draft::default() });
            hosts.insert(self.drafts.len() - 1);
            self.notes.extend(
                address.is_none().then(|| format!("{} has no address, so Ansible will try its name.", machine.address)),
            );
        }
        for index in hosts {
            let draft = &mut self.drafts[index];
            // A declared address or DNS name is how its author wants it reached.
            let needs_address = !draft.is_declared || !draft.names[0].contains(['.', ':']);
            let facts = [
                (ADDRESS, address.filter(|_| needs_address)),
                ("furrow_name", Some(&machine.name)),
                ("furrow_type", Some(&machine.kind)),
                ("furrow_resource", Some(&machine.address)),
                ("furrow_public_address", public),
                ("furrow_private_address", private),
            ];
            for (key, value) in facts.into_iter().filter_map(|(key, value)| Some((key, value?))) {
                draft.host.variables.entry(key.into()).or_insert(value.clone());
            }
            draft.host.groups.extend(tag_groups(&machine.tags));
            (draft.host.tags, draft.has_machine) = (machine.tags.clone(), true);
            draft.origins.insert(at);
            place(&mut draft.host, origin);
        }
    }

    /// A name that several want goes to none of them, so that no host ever takes over another's name.
    fn name_hosts(&mut self) -> BTreeMap<String, Host> {
        let mut wanted = HashMap::<(String, bool), usize>::new();
        for draft in &self.drafts {
            BTreeSet::from_iter(&draft.names)
                .into_iter()
                .for_each(|it| *wanted.entry((it.clone(), draft.is_declared)).or_default() += 1);
        }
        let (mut hosts, mut shared, mut numbers) = (BTreeMap::new(), BTreeSet::new(), HashMap::new());
        for Draft { names, is_declared, mut host, .. } in std::mem::take(&mut self.drafts) {
            // The name of a declared host counts before that of a machine.
            let rivals = |name: &String, declared| wanted.get(&(name.clone(), declared)).copied().unwrap_or(0);
            let is_own = |name: &&String| rivals(name, true) + if is_declared { 0 } else { rivals(name, false) } == 1;
            let base = names.iter().find(is_own).unwrap_or(&names[names.len() - 1]);
            let numbered = numbers.entry(base.clone()).or_insert(2..).map(|number| format!("{base}-{number}"));
            let name =
                [base.clone()].into_iter().chain(numbered).find(|name| !hosts.contains_key(name)).unwrap_or_default();
            if name != names[0] {
                host.variables.entry(ADDRESS.into()).or_insert(names[0].clone());
                shared.insert(names[0].clone());
            }
            hosts.insert(name, host);
        }
        self.notes.extend(
            shared.into_iter().map(|name| format!("Several hosts are named {name}, so their names here are longer.")),
        );
        hosts
    }

    /// Moves a state's group variables to twins of its groups that hold only its own hosts, or dev's would reach prod's.
    /// As groups, they keep their place in Ansible's order of precedence.
    fn twins(&mut self, at: usize, origin: &Origin, declared: &mut [(String, Group)]) -> Vec<(String, Group)> {
        let names =
            BTreeSet::from_iter(declared.iter().flat_map(|(name, it)| it.children.iter().chain([name])).cloned());
        let unique = |name: &String| {
            let base = derived_group(&["vars", &origin.workspace, name]);
            let mut choices = [base.clone()].into_iter().chain((2..).map(|number| format!("{base}_{number}")));
            (name.clone(), choices.find(|it| self.twins.insert(it.clone())).unwrap_or_default())
        };
        let twins: HashMap<_, _> = names.iter().map(unique).collect();
        let twin = |name: &str| twins[name].clone();
        for host in self.drafts.iter_mut().filter(|it| it.origins.contains(&at)).map(|it| &mut it.host) {
            let own = Vec::from_iter(names.iter().filter(|&name| name == "all" || host.groups.contains(name)));
            host.groups.extend(own.into_iter().map(|name| twin(name)));
        }
        let split = |(name, group): &mut (String, Group)| {
            let children = if name == "all" { &names } else { &group.children };
            let children = children.iter().filter(|&child| child != "all").map(|child| twin(child)).collect();
            (twin(name), Group { children, variables: std::mem::take(&mut group.variables) })
        };
        declared.iter_mut().map(split).collect()
    }

    /// One cycle would make Ansible refuse the whole inventory.
    fn add_group(&mut self, groups: &mut BTreeMap<String, Group>, name: String, group: Group) {
        self.merge(&name, &mut groups.entry(name.clone()).or_default().variables, group.variables);
        for child in group.children {
            let (mut ahead, mut below) = (vec![&child], BTreeSet::new());
            while let Some(next) = ahead.pop() {
                ahead
                    .extend(groups.get(next).filter(|_| !below.contains(next)).into_iter().flat_map(|it| &it.children));
                below.insert(next);
            }
            if below.contains(&name) || child == "all" {
                self.notes
                    .push(format!("The group {child} is left out of {name}, since it would then contain itself."));
            } else {
                groups.entry(child.clone()).or_default();
                groups.entry(name.clone()).or_default().children.insert(child);
            }
        }
    }
}

fn explain_emptiness(types: &BTreeSet<String>) -> String {
    if types.is_empty() {
        return "The inventory is empty: no resource was found that could be a host.".into();
    }
    let more = if types.len() > MOST_TYPES_NAMED { ", and more" } else { "" };
    format!(
        "The inventory is empty: there is no ansible_host and no machine of a known type. The resource types seen \
         are {}{more}. To map one, add it to the machine types on the organization's Inventory page, or for a state \
         file give --types a file with a line such as `TYPE: {{name: name, public: ip_address}}`.",
        Vec::from_iter(types.iter().take(MOST_TYPES_NAMED).map(String::as_str)).join(", ")
    )
}

impl Inventory {
    pub fn of(mut states: Vec<(Origin, Reading)>, Options { network, trust_state }: Options) -> Self {
        let (mut builder, mut groups, mut types) = (Builder::default(), BTreeMap::new(), BTreeSet::new());
        let is_wide = states.len() > 1;
        for (at, (origin, reading)) in states.iter_mut().enumerate() {
            reading.attach();
            types.append(&mut reading.other_types);
            let prefix = if is_wide { format!("{}: ", origin.workspace) } else { String::new() };
            builder.notes.extend(reading.notes.iter().map(|note| format!("{prefix}{note}")));
            reading.hosts.drain(..).for_each(|host| builder.declare((at, origin), host));
        }
        // Addresses first, since several machines may have one name.
        let mut rest = Vec::new();
        for (at, (origin, reading)) in states.iter().enumerate() {
            for machine in &reading.machines {
                match builder.describing(at, machine, false) {
                    hosts if hosts.is_empty() => rest.push((at, origin, machine)),
                    hosts => builder.add_machine((at, origin), machine, hosts, network),
                }
            }
        }
        for (at, origin, machine) in rest {
            let hosts = builder.describing(at, machine, true);
            builder.add_machine((at, origin), machine, hosts, network);
        }
        for (at, (origin, Reading { groups: mut declared, .. })) in states.into_iter().enumerate() {
            if is_wide && declared.iter().any(|(_, group)| !group.variables.is_empty()) {
                let twins = builder.twins(at, &origin, &mut declared);
                declared.extend(twins);
            }
            declared.into_iter().for_each(|(name, group)| builder.add_group(&mut groups, name, group));
        }
        let hosts = builder.name_hosts();
        builder.notes.extend(hosts.is_empty().then(|| explain_emptiness(&types)));
        let mut inventory = Self { hosts, groups, notes: builder.notes };
        if !trust_state {
            inventory.remove_unsafe();
        }
        inventory
    }
}
