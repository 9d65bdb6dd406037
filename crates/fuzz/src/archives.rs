//! Fuzzes uploaded archives. Each input line describes one entry as `KIND|NAME|TARGET|CONTENT`, because mutating a real
//! archive would always break its checksums.

use std::collections::BTreeSet;
use std::io::Write;

use flate2::write::GzEncoder;
use furrow_model::code::archive;
use furrow_model::modules::Package;
use tar::{EntryType, Header};

use crate::support::is_inside;

fn pack(input: &[u8]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for line in input.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()).take(2000) {
        let mut fields = line.splitn(4, |&byte| byte == b'|');
        let [kind, name, target, content] = [(); 4].map(|()| fields.next().unwrap_or_default());
        let mut header = match kind.get(1) {
            Some(b'u') => Header::new_ustar(),
            Some(b'o') => Header::new_old(),
            _ => Header::new_gnu(),
        };
        let old = header.as_old_mut();
        old.name.iter_mut().zip(name).chain(old.linkname.iter_mut().zip(target)).for_each(|(to, from)| *to = *from);
        header.set_entry_type(EntryType::new(kind.first().copied().unwrap_or(0)));
        // A pax record begins with its own length.
        let record = || [format!("{:08} ", content.len() + 10).as_bytes(), content, b"\n"].concat();
        let content = if header.entry_type().is_pax_local_extensions() { record() } else { content.to_vec() };
        header.set_size(content.len() as u64);
        header.set_cksum();
        tar.append(&header, &content[..]).unwrap();
    }
    let mut packed = GzEncoder::new(Vec::new(), flate2::Compression::none());
    packed.write_all(&tar.into_inner().unwrap()).unwrap();
    packed.finish().unwrap()
}

pub fn check(input: &[u8]) -> bool {
    let packed = pack(input);
    if let Err(refusal) = archive::check(&packed[..]) {
        assert!(refusal.to_string().len() < 64 << 10, "a refusal is for a person to read");
        return false;
    }
    assert!(archive::check(&packed[..packed.len() - 1]).is_err());

    // Unpacking is only simulated, so that a bug cannot write to the disk of the machine that fuzzes.
    let mut links = BTreeSet::new();
    for entry in archive::open(&packed[..]).entries().unwrap().map(Result::unwrap) {
        let (name, kind) = (entry.path_bytes(), entry.header().entry_type());
        for path in entry.link_name_bytes().filter(|_| kind.is_hard_link()).iter().chain([&name]) {
            assert!(path.len() < 4096 && !path.contains(&0), "Linux would refuse the path");
            assert!(is_inside(&String::from_utf8_lossy(path)));
            let components = components(path);
            assert!(
                (0..=components.len()).all(|depth| !links.contains(&components[..depth])),
                "written through a link"
            );
        }
        links.extend(kind.is_symlink().then(|| components(&name)));
    }
    for package in [None, Some("m")].into_iter().filter_map(|folder| Package::read(&packed[..], folder).ok()) {
        assert!(links.is_empty() && is_inside(&package.folder));
    }
    true
}

fn components(path: &[u8]) -> Vec<Vec<u8>> {
    path.split(|&byte| byte == b'/').filter(|component| !matches!(*component, b"" | b".")).map(<[u8]>::to_vec).collect()
}
