from czsl.cache.digests import file_digests


def test_a_change_in_the_middle_of_a_large_file_counts(tmp_path, monkeypatch):
    monkeypatch.setattr("czsl.cache.digests.END_BYTES", 2)
    monkeypatch.setattr("czsl.cache.digests.REMEMBERED_BYTES", 4)
    found = []
    for number, content in enumerate([b"aa1aa", b"aa2aa"]):
        (tmp_path / f"{number}").write_bytes(content)
        found += [file_digests("key", tmp_path / f"{number}", tmp_path / "cache") for _ in range(2)]
    assert found[0] == found[1] != found[2] == found[3]
