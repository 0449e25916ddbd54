<?php
// A page whose Twig template calls back into PHP, which calls chdir("/mark/price").
require "Twig/autoload.php";

function price(): int {
    @chdir("/mark/price");
    return 42;
}

function index(): string {
    $twig = new Twig\Environment(new Twig\Loader\ArrayLoader(["page" => "costs {{ price() }}"]));
    $twig->addFunction(new Twig\TwigFunction("price", "price"));
    return $twig->render("page");
}

echo index();
