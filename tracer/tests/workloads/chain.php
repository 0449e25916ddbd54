<?php
// chain SECONDS: spends three quarters of its time under hot, and a quarter under cold. Between the
// two, it looks for a file. At the end it prints how many rounds were done.

function spin(int $count): int {
    $x = 1;
    for ($i = 0; $i < $count; $i++) {
        $x = ($x * 31 + $i) & 0xffff;
    }
    return $x;
}

function hot(): void {
    spin(60000);
}

function cold(): void {
    spin(20000);
}

function look(): bool {
    return file_exists("/no-such-file");
}

function middle(): void {
    hot();
    look();
    cold();
}

function outer(): void {
    middle();
}

function main(float $end): int {
    for ($done = 0; microtime(true) < $end; $done++) {
        outer();
    }
    return $done;
}

echo "ready\n";
echo main(microtime(true) + (float) $argv[1]), "\n";
