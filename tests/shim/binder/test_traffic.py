from moorage_shim.binder.traffic import Traffic


def test_writes_stand_back_while_binds_stay_slow_but_not_for_one_slow_bind():
    traffic, congestions = Traffic(), []
    traffic.congested = lambda: congestions.append(None)
    for seconds in [0.002] * 50 + [0.05]:
        traffic.took(seconds)
    assert not congestions
    for _ in range(5):
        traffic.took(0.05)
    assert congestions
