"""What an operator is told of an order, at once or later, by a running device."""


def test_the_answer_or_a_message_after_a_kill_says_what_an_order_taught(site):
    def span(first, last):
        return f"--start {site.start_time + first * 60} --end {site.start_time + last * 60}"

    site.feed(60, vib=3.0), site.settled()
    assert "waits for healthy running" in site.run(f"label send pump1 bearing --id early {span(0, 59)}")
    site.agent.kill(), site.start()
    before = len(site.listener.heard)
    site.feed(400)
    report = site.wait("commands/result", lambda result: result["command"] == "label_report", after=before)
    assert (report["id"], report["status"], report["outcome"]) == ("early", "accepted", "taught")
    assert "stood out on vib (high)" in report["message"]
    assert "teaches nothing about leak" in site.run(f"label send pump1 leak --id idle {span(300, 340)}")
