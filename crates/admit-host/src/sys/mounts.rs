//! Telling a local file system from one on a network.

use std::path::Path;

/// The kind of network file system that `path` is on, if any.
pub(crate) fn network_file_system(path: &Path) -> Option<&'static str> {
    // The type's width differs between architectures, and every number fits 32 bits.
    network_type(rustix::fs::statfs(path).ok()?.f_type as u32)
}

/// The numbers are from statfs(2) and from the source of coreutils' `stat`.
fn network_type(magic: u32) -> Option<&'static str> {
    match magic {
        0x6969 => Some("NFS"),
        0x517b | 0xfe53_4d42 | 0xff53_4d42 => Some("SMB"),
        0x0102_1997 => Some("9P"),
        0x00c3_6400 => Some("Ceph"),
        0x5346_414f | 0x6b41_4653 => Some("AFS"),
        0x0bd0_0bd0 => Some("Lustre"),
        0x1983_0326 => Some("BeeGFS"),
        0x7375_7245 => Some("Coda"),
        0xaad7_aaea => Some("PanFS"),
        0x0116_1970 | 0x7461_636f | 0x4750_4653 => Some("a cluster file system"),
        0x6573_5546 => Some("FUSE, which may be remote"),
        _ => None,
    }
}

#[test]
fn beegfs_and_coda_are_network_file_systems_and_ext4_and_tmpfs_are_not() {
    let types = [0x1983_0326, 0x7375_7245, 0xef53, 0x0102_1994].map(network_type);
    assert_eq!(types, [Some("BeeGFS"), Some("Coda"), None, None]);
}
