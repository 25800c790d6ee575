from lanes.package_caches import create_package_caches, package_caches


def test_only_the_caches_are_listed_and_those_of_installed_programs_are_created(tmp_path):
    for folder in (".cargo/bin", ".cargo/registry", ".npm", ".ssh"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / ".cargo/bin/go").touch(0o755)
    env = {"HOME": str(tmp_path), "PATH": str(tmp_path / ".cargo/bin")}
    create_package_caches(env)
    assert package_caches(env) == [tmp_path / name for name in (".npm", ".cargo/registry", "go/pkg")]


def test_a_variable_moves_a_cache_but_never_opens_the_home_folder(tmp_path):
    home, moved = tmp_path / "home", tmp_path / "uv"
    for folder in (home, moved):
        folder.mkdir()
    env = {"HOME": home, "XDG_CACHE_HOME": home, "GOCACHE": "off", "PIP_CACHE_DIR": tmp_path}
    assert package_caches(
        {name: str(value) for name, value in env.items()} | {"UV_CACHE_DIR": str(moved)}
    ) == [moved]


def test_pnpm_can_fetch_the_version_of_itself_that_a_project_names(tmp_path):
    (tmp_path / "pnpm").touch(0o755)
    env = {"HOME": str(tmp_path / "home"), "PATH": str(tmp_path), "PNPM_HOME": str(tmp_path / "own")}
    create_package_caches(env)
    assert {each.name for each in package_caches(env)} == {"store", ".tools", "package-manager-store"}
