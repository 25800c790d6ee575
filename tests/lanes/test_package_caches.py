from lanes.package_caches import package_caches


def test_only_the_caches_are_listed_and_the_general_one_is_created(tmp_path):
    for folder in (".cargo/bin", ".cargo/registry", ".npm", ".ssh"):
        (tmp_path / folder).mkdir(parents=True)
    found = package_caches({"HOME": str(tmp_path)})
    assert found == [tmp_path / name for name in (".cache", ".npm", ".cargo/registry")]


def test_a_variable_moves_a_cache_but_never_opens_the_home_folder(tmp_path):
    home, moved = tmp_path / "home", tmp_path / "uv"
    env = {"HOME": home, "XDG_CACHE_HOME": home, "GOCACHE": "off", "PIP_CACHE_DIR": tmp_path}
    assert package_caches(
        {name: str(value) for name, value in env.items()} | {"UV_CACHE_DIR": str(moved)}
    ) == [moved]
