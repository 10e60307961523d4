from bids_mrgan import MRGAN, load_model


def test_the_default_method_keeps_its_checkpoints_until_it_has_finished(study, monkeypatch):
    folders, fit = [], MRGAN.fit

    def stopped_once(self, *arguments):
        folders.append(self.checkpoint_dir)
        if len(folders) == 1:
            self.checkpoint_dir.mkdir(parents=True)
            raise OSError(28, "No space left on device")
        assert folders[0].exists()
        return fit(self, *arguments)

    monkeypatch.setattr(MRGAN, "fit", stopped_once)
    study.run("group", "--epochs", 1, code=74)
    study.run("group", "--epochs", 1)
    assert folders[0] == folders[1] != folders[2] and folders[0].is_relative_to(study.out / ".work")
    assert not folders[0].exists()
    assert len(study.harmonized("mrgan")) == len(study.harmonized()) == len(study.table("scans"))
    assert set(study.table("trajectories").method) == {"raw", "combat", "mrgan"}
    assert {"stage", "step"} < set(study.table("training"))
    is_idle = not load_model(study.out / "models" / "mrgan").network_acts_
    assert ("only the closed-form map was applied" in (study.out / "group.html").read_text()) == is_idle

    before = study.written()
    assert "no device 'tpu'" in study.run("group", "--epochs", 2, "--device", "tpu", code=64)
    assert study.written() == before


def test_torchruns_other_ranks_write_nothing(study, monkeypatch):
    for name, value in {"RANK": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    before = set(study.folder.rglob("*"))
    study.group()
    assert set(study.folder.rglob("*")) == before
