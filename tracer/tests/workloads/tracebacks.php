<?php
// Calls chdir("/mark/LABEL") from many kinds of place, and prints PHP's own backtrace for each:
// the label and the frames, with bars between. It starts when it has read a line.

function report(string $label): string {
    $calls = debug_backtrace();
    $frames = [$label];
    // Each call has the name of its callee, and its place in its caller.
    foreach ($calls as $index => $call) {
        $caller = $calls[$index + 1] ?? ["function" => "eval"];
        $name = (isset($caller["class"]) ? "$caller[class]::" : "") . $caller["function"];
        $name = in_array($name, ["eval", "require"]) ? "{main}" : $name;
        if (isset($call["file"])) {
            $frames[] = "$name@$call[file]:$call[line]";
        }
    }
    echo implode("|", $frames) . "\n";
    return "/mark/$label";
}

function mark(string $label): int {
    return (int) @chdir(report($label));
}

class Shop {
    function __construct() {
        mark("constructor");
    }

    function items(): Generator {
        yield mark("generator");
    }
}

function größe_测试(): void {
    mark("unicode");
}

function descend(int $depth): int {
    return $depth ? descend($depth - 1) : mark("deep");
}

echo "ready\n";
fgets(STDIN);
$shop = new Shop();
for ($round = 0; $round < 100; $round++) {
    foreach ($shop->items() as $item);
}
$pair = [1, 2];
usort($pair, fn(int $a, int $b): int => mark("callback"));
größe_测试();
descend(400);
eval(str_repeat("\$x = strlen('');\n\n", 3000) . "mark('long');");
for ($number = 0; $number < 50; $number++) {
    eval("function made$number(): void { mark('made$number'); } made$number();");
}
