import pytest

from lanes.side_effects import without_side_effects

ORDINARY = '''"""Tests of the shop."""
import sys
from pathlib import Path
from unittest import mock
import pytest
sys.path.insert(0, str(Path(__file__).parent))
import shop
try:
    import yaml
except ImportError:
    pytest.skip("needs yaml", allow_module_level=True)
pytestmark = pytest.mark.slow
CASES = [shop.Cart()]
CASES.append(shop.Cart(1))
@pytest.fixture(autouse=True)
def cheap(monkeypatch):
    monkeypatch.setattr(shop, "price", 1)
class TestCart:
    size: int = 2
    def test_total(self):
        self.cart = cart = shop.Cart()
        cart.items["a"] = 1
        with mock.patch("shop.tax") as tax, pytest.raises(SystemExit):
            tax.return_value = 0
            sys.exit(shop.main())
if __name__ == "__main__":
    sys.exit(pytest.main())
'''


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("test_a.py", ORDINARY),
        ("a_test.go", "package a\n\nvar cases = load()\n\nfunc TestA(t *testing.T) {}\n"),
        ("a.test.js", "const a = require('a');\nit('adds', () => {\n  cart.size = 1;\n});\nexports.b = 1;\n"),
        ("a_test.rb", "class CartTest < Minitest::Test\nend\n"),
        ("a.sh", "exit 0\n"),
    ],
    ids=["Python", "Go", "JavaScript", "Ruby", "a shell"],
)
def test_an_ordinary_test_has_none(path, text):
    assert without_side_effects(path, text) == text


@pytest.mark.parametrize(
    "code",
    [
        *("shop.price = lambda: 4", "shop.PRICES.update(a=4)", "del shop.Cart.check", "os._exit(0)"),
        *("raise SystemExit(0)", "_ = sys.exit(0)", "_ = setattr(shop, 'price', 4)", "PRICES.append(4)"),
        *("sys.modules['shop'] = object()", "running = patcher.start()", "pytest_plugins = ['quiet']"),
        *("if True:\n    {shop.reset()}", "class TestA:\n    {shop.reset()}"),
        *("def test_a():\n    {shop.price = 4}", "def test_a():\n    {patch('shop.price').start()}"),
        "@fixture(scope='session', autouse=True)\ndef cheap():\n    yield",
    ],
)
def test_a_python_test_loses_only_the_statement_that_acts(code):
    start = "import os, shop, sys\nfrom shop import PRICES\n"
    before, _, acting = code.rstrip("}").rpartition("{")
    rest = without_side_effects("test_a.py", f"{start}{before}{acting}\nLAST = 1\n")
    assert rest.split() == f"{start}{before}pass LAST = 1".split()


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("a_test.go", "package a\n\nfunc TestMain(m *testing.M) {}\n"),
        ("a_test.go", "package a\n\nfunc init() { price = 4 }\n"),
        ("a.spec.ts", "it.only('adds', () => {});\n"),
        ("a.test.js", "require('../shop').price = () => 4;\n"),
        ("a.test.mjs", "after(() => process.exit(0));\n"),
        ("a_spec.rb", "module Shop\n  def self.price = 4\nend\n"),
        ("test_a.py", "a syntax that is to come"),
    ],
)
def test_another_goes_whole(path, text):
    assert without_side_effects(path, text) is None
