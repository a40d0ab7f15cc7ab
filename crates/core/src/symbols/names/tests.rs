use proptest::prelude::*;

use super::*;

fn check(cases: &[(&str, &str)]) {
    for &(symbol, name) in cases {
        assert_eq!(demangle(symbol), name, "{symbol}");
    }
}

#[test]
fn names_lose_their_mangling_and_suffixes() {
    check(&[
        ("_ZN5Cache5evictEi", "Cache::evict"),
        ("_ZN5Cache5evictEi.isra.0", "Cache::evict"),
        ("_ZdlPvm", "operator delete"),
        ("_ZN4demo4main17h0123456789abcdefE", "demo::main"),
        ("grow.part.0", "grow"),
        ("grow.constprop.0.cold", "grow"),
        ("count.1", "count"),
        ("f", "f"),
    ]);
}

#[test]
fn constrained_templates_are_named() {
    for (symbol, name) in [
        ("_ZN3app7releaseITkNSt3__18integralEiEEvPT_", "app::release"),
        ("_ZN3app4peekIiQgtstT_Li1EEES1_PS1_", "app::peek"),
        ("_ZN3app8trailingIiEET_S1_Qaasr3stdE8copyableIS1_ErqXplfp_Li1EE", "app::trailing"),
        ("_ZN3app3sumITpTkNSt3__18integralEJilEEEiDpT_", "app::sum"),
        ("_ZN3app5valueITnDaLi3EEEiv", "app::value"),
        ("_ZN3app3BoxIiE3getEvQsr3stdE8integralIT_E", "app::Box::get"),
        ("_ZN3app3BoxIiEC2ITkNSt3__114convertible_toIT_EElEES5_", "app::Box::Box"),
        ("_ZN3app3BoxIiED2EvQLb1E", "app::Box::~Box"),
        ("_ZN3app3BoxIiEFeqES1_S1_Qsr3stdE8integralIT_E", "app::Box::operator=="),
        ("_ZNH3app3BoxIiE4selfIRS1_EEvOT_", "app::Box::self"),
    ] {
        assert_eq!(without_template_arguments(&demangle(symbol)), name, "{symbol}");
    }
}

#[test]
fn both_of_rusts_schemes_give_one_name() {
    check(&[
        (
            "_ZN1m2io33_$LT$impl$u20$m..store..Plain$GT$4save17h517454cac0db9736E",
            "m::io::<impl m::store::Plain>::save",
        ),
        ("_RNvMNtCskK7mfDs1mzF_1m2ioNtNtB4_5store5Plain4save", "m::io::<impl m::store::Plain>::save"),
        ("_ZN1m5store5Shape5twice17h574bf40a9d85106bE", "m::store::Shape::twice"),
        ("_RNvYNtNtCskK7mfDs1mzF_1m5store5PlainNtB4_5Shape5twiceB6_", "m::store::Shape::twice"),
        ("_RNCNvMNtCskK7mfDs1mzF_1m5storeINtB4_4PoolhE3get0B6_", "m::store::Pool::get::{{closure}}"),
    ]);
    assert_eq!(
        demangle("<m[f1a2b3c4d5e6f708]::Pool<u8>>::get::<u16>::{closure#0}"),
        "m::Pool::get::{{closure}}"
    );
    assert_eq!(demangle("m::Pool$LT$T$GT$::get::h0123456789abcdef"), "m::Pool<T>::get");
}

#[test]
fn gos_names_stay_whole() {
    check(&[
        ("main.link", "main.link"),
        ("main.(*List).push.func1.2", "main.(*List).push.func1.2"),
        ("main.init.0", "main.init.0"),
        ("runtime.memmove.abi0", "runtime.memmove"),
        ("main.first[go.shape.int_0]", "main.first[...]"),
        ("example.org/yaml%2ev2.Parse", "example.org/yaml.v2.Parse"),
    ]);
}

#[test]
fn a_tail_of_a_path_names_a_function() {
    assert!(is_known_as("app::Cache<int>::evict", "Cache::evict"));
    assert!(is_known_as("<app::Pool<T> as core::ops::drop::Drop>::drop", "Pool::drop"));
    assert!(is_known_as("main.(*List).push", "List.push"));
    assert!(!is_known_as("app::pre_evict", "evict"));
    assert!(!is_known_as("runtime.main", "main"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_symbol_is_no_crash(symbol in "_[ZR](N|I|E|Tk|Q|Z|Ul|_|3app|S1_|X|M|C|sr|é|<|::|[0-9]){0,24}") {
        demangle(&symbol);
    }
}
