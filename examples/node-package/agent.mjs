// Stands in for a coding agent: it makes the change that the task asks for, in the current folder.
import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';

function insertAfter(file, start, line) {
	const lines = readFileSync(file, 'utf8').split('\n');
	const at = lines.findIndex((each) => each.trimStart().startsWith(start));
	if (at < 0) throw new Error(`${file} has no line that starts with ${start}`);
	lines.splice(at + 1, 0, line);
	writeFileSync(file, lines.join('\n'));
}

function writeTest(name, body) {
	writeFileSync(`test/${name}.js`, `'use strict';

var parse = require('../');
var test = require('tape');

test('${name}', function (t) {
	${body.join('\n\t')}
	t.end();
});
`);
}

const npm = (...args) => execFileSync('npm', args, { stdio: 'inherit' });

// Each returns its line for the changelog.
const changes = {
	radix() {
		insertAfter('index.js', 'function isNumber', '\tif ((/^0(o[0-7]+|b[01]+)$/i).test(x)) { return true; }');
		writeTest('radix', ["t.deepEqual(parse(['0o17', '0b101', '0b2']), { _: [15, 5, '0b2'] });"]);
		return 'Octal and binary literals are numbers.';
	},
	'dotted-crash'() {
		insertAfter('index.js', 'if (o[key] === undefined)', '\t\t\tif (Object(o[key]) !== o[key]) { return; }');
		writeTest('dotted_scalar', ["t.deepEqual(parse(['--a', '1', '--a.b', '2']), { _: [], a: 1 });"]);
		return 'A dotted option beneath a plain value no longer throws.';
	},
	esm() {
		writeFileSync('index.mjs', "import parse from './index.js';\n\nexport { parse, parse as default };\n");
		writeFileSync('test/esm.mjs', `import test from 'tape';
import minimist, { parse } from '../index.mjs';

test('esm', (t) => {
	t.equal(minimist, parse);
	t.deepEqual(parse(['-n5']), { _: [], n: 5 });
	t.end();
});
`);
		return 'There is an ES module entry.';
	},
	types() {
		npm('install', '--package-lock-only', '--no-audit', '--save-dev', '--save-exact', 'typescript@5.6.3');
		writeFileSync('index.d.ts', `declare function parse(
	args: readonly string[],
	options?: {
		'--'?: boolean;
		alias?: Record<string, string | string[]>;
		boolean?: boolean | string | string[];
		default?: Record<string, unknown>;
		stopEarly?: boolean;
		string?: string | string[];
		unknown?: (arg: string) => boolean | void;
	},
): { _: (string | number)[]; [option: string]: unknown };

export = parse;
`);
		writeFileSync('test/types.ts', `import parse = require('../index.js');

parse(['-v'], { boolean: 'v' })._.length;
// @ts-expect-error: the arguments are a list.
parse('-v');
`);
		return 'Type declarations are included.';
	},
	exports() {
		const entries = { types: './index.d.ts', import: './index.mjs', default: './index.js' };
		npm('pkg', 'set', '--json', `exports=${JSON.stringify(entries)}`);
		writeTest('exports', ["t.equal(require('minimist'), parse);"]);
		return 'The package declares its `exports`.';
	},
};

insertAfter('CHANGELOG.md', '## Unreleased', `- ${changes[process.env.LANEWAY_TASK_ID]()}`);
