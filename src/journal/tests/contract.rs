//! What every store promises, one case at a time.

use std::time::Duration;

use futures_util::future::join_all;

use super::{
    DAY, FAILED, OTHER_SECRET, Place, SECRET, add, claim, eventually, holder_of, key, record,
    stored, until,
};
use crate::journal::{Error, Filter, format};
use crate::operation::{Expect, Holder, Id, ProviderKey, Sealed, State, Time};

pub async fn a_save_needs_the_version_that_it_read(place: Place) {
    let journal = place.open().await;
    let unsaved = record(journal.new_id(), State::Open, &[]);
    let mut first = add(&journal, unsaved.clone()).await;
    let stale = first.clone();
    first.state = FAILED;
    journal.swap(&mut first, Vec::new()).await.unwrap();

    let mut never_stored = record(journal.new_id(), State::Open, &[]);
    never_stored.version = 1;
    for mut loser in [unsaved, stale, never_stored] {
        let version = loser.version;
        let result = journal.swap(&mut loser, vec![claim(1, Expect::Nobody)]);
        assert_eq!(result.await, Err(Error::Conflict));
        assert_eq!(loser.version, version);
    }
    assert_eq!(stored(&journal).await, [first]);
    assert_eq!(holder_of(&journal, 1).await, None);
}

pub async fn a_claim_needs_the_holder_that_it_read(place: Place) {
    let journal = place.open().await;
    let mut first = add(&journal, record(journal.new_id(), FAILED, &[1])).await;
    let id = first.id;
    let at = |stamp| Expect::Holder(Holder { id, stamp });
    journal
        .swap(&mut first, vec![claim(1, at(1))])
        .await
        .unwrap();

    let mut second = record(journal.new_id(), State::Open, &[1, 2]);
    for wrong in [Expect::Nobody, at(1)] {
        let claims = vec![claim(2, Expect::Nobody), claim(1, wrong)];
        assert_eq!(
            journal.swap(&mut second, claims).await,
            Err(Error::Conflict)
        );
        assert_eq!(journal.get(second.id).await, Ok(None));
        assert_eq!(holder_of(&journal, 2).await, None);
    }
    // Key 2 stands for one whose holder retention has dropped since it was read.
    let claims = vec![claim(1, at(2)), claim(2, at(1))];
    journal.swap(&mut second, claims).await.unwrap();
    assert_eq!(holder_of(&journal, 1).await, Some(second.id));
    assert_eq!(holder_of(&journal, 2).await, Some(second.id));
}

pub async fn one_of_many_rivals_wins(place: Place) {
    let journal = &place.open().await;
    let rivals = (0..600).map(async |number| {
        let (shared, own) = (number % 20, 100 + number);
        let mut record = record(journal.new_id(), State::Open, &[shared, own]);
        let claims = vec![claim(own, Expect::Nobody), claim(shared, Expect::Nobody)];
        let result = journal.swap(&mut record, claims).await;
        // A loser that reads again must see who won.
        let winner = holder_of(journal, shared).await.unwrap();
        let won = winner == record.id;
        assert_eq!(result, if won { Ok(()) } else { Err(Error::Conflict) });
        assert_eq!(holder_of(journal, own).await, won.then_some(winner));
    });
    join_all(rivals).await;
    assert_eq!(stored(journal).await.len(), 20);
}

pub async fn writes_of_one_batch_may_share_an_uncontested_key(place: Place) {
    let journal = &place.open().await;
    add(journal, record(journal.new_id(), FAILED, &[9])).await;
    let save = async |claims| {
        let mut record = record(journal.new_id(), State::Open, &[1]);
        journal.swap(&mut record, claims).await.map(|()| record.id)
    };
    let (first, second, loser) = tokio::join!(
        biased;
        save(vec![claim(1, Expect::Nobody), claim(1, Expect::Nobody)]),
        save(vec![claim(1, Expect::Anyone)]),
        save(vec![claim(1, Expect::Anyone), claim(9, Expect::Nobody)]),
    );
    first.unwrap();
    assert_eq!(loser, Err(Error::Conflict));
    assert_eq!(holder_of(journal, 1).await, Some(second.unwrap()));
}

pub async fn any_text_and_a_large_answer_are_kept_and_found(place: Place) {
    let journal = place.open().await;
    let long: String = (0..4000).map(|at| format!("{:?}", key(at))).collect();
    let texts = [
        "nul\0inside",
        "",
        "'); DROP TABLE x; -- \\ $1 %",
        "🙂\u{ffff}",
        &long,
    ];
    let saves = texts.iter().zip(1..).map(|(&text, number)| {
        let mut record = record(journal.new_id(), FAILED, &[number]);
        let subject = &mut record.subject;
        (subject.tool, subject.agent) = (text.into(), Some(text.into()));
        (subject.workflow, subject.caller_key) = (Some(text.into()), Some(text.into()));
        record.key = Some(ProviderKey {
            value: format!("sent {text}"),
            generation: 0,
            since: Time(0),
            used: Time(0),
        });
        let mut answer = vec![0; number as usize * 1_000_000];
        blake3::Hasher::new().finalize_xof().fill(&mut answer);
        record.answer = Some(Sealed(answer.into()));
        add(&journal, record)
    });
    let records = join_all(saves).await;
    drop(journal);

    let journal = place.open().await;
    for (text, record) in texts.into_iter().zip(records) {
        for key in [text.to_owned(), format!("sent {text}")] {
            let filter = Filter {
                tool: Some(text.into()),
                agent: Some(text.into()),
                workflow: Some(text.into()),
                key: Some(key),
                ..Filter::default()
            };
            let found = journal.scan(&filter).await.unwrap();
            assert!(found == std::slice::from_ref(&record), "{text:.40}");
        }
        let filter = Filter {
            id_prefix: Some(format!("x{text}")),
            ..Filter::default()
        };
        assert!(journal.scan(&filter).await.unwrap().is_empty());
    }
}

pub async fn a_save_wakes_a_waiter(place: Place) {
    let journal = place.open().await;
    let id = journal.new_id();
    add(&journal, record(id, State::Open, &[])).await;
    let wait = async {
        while journal.get(id).await.unwrap().unwrap().version == 1 {
            journal.changed(id, 1).await;
        }
    };
    let both = async { tokio::join!(biased; wait, journal.update(id, |_, _| (true, ()))) };
    let ((), updated) = tokio::time::timeout(DAY / 1440, both).await.unwrap();
    assert_eq!(updated.unwrap().unwrap().0.version, 2);
}

pub async fn retention_drops_only_what_is_not_needed(place: Place) {
    let journal = place.open().await;
    let long_ago = Time(journal.now().0 - 1_000_000);
    let saves = (0..300).map(|number| {
        let state = [State::Open, State::Pending].get(number as usize % 5);
        let state = state.copied().unwrap_or(FAILED);
        let mut record = record(Id::new(long_ago, 300 - number), state, &[number]);
        record.keep = DAY * u32::from(number % 5 == 2);
        add(&journal, record)
    });
    let all = join_all(saves).await;
    // The key of a record that will go has passed to one that stays.
    let mut heir = record(Id::new(long_ago, 0), State::Open, &[3]);
    let claims = vec![claim(3, Expect::Anyone)];
    journal.swap(&mut heir, claims).await.unwrap();
    journal.prune().await.unwrap();
    assert_eq!(stored(&journal).await.len(), 301);
    journal.close().await;
    drop(journal);

    let journal = place.open_keeping(Duration::ZERO).await;
    let needed = all.iter().filter(|it| it.needed_until() > journal.now());
    let needed: Vec<_> = needed.chain([&heir]).cloned().collect();
    assert_eq!(needed.len(), 181);
    until("the rest to go", async || {
        journal.prune().await.unwrap();
        stored(&journal).await == needed
    })
    .await;
    for (number, record) in (0..).zip(&all) {
        let holder = (number % 5 < 3).then_some(record.id);
        let holder = if number == 3 { Some(heir.id) } else { holder };
        assert_eq!(holder_of(&journal, number).await, holder, "key {number}");
    }
    add(&journal, record(journal.new_id(), State::Open, &[4])).await;
    assert!(journal.size().await.unwrap() > 0);
}

pub async fn a_record_that_is_needed_again_keeps_its_keys(place: Place) {
    let journal = place.open_keeping(Duration::ZERO).await;
    let long_ago = Time(journal.now().0 - 1_000_000);
    let ended = |number, keys| record(Id::new(long_ago, number), FAILED, keys);
    let mut revived = [
        add(&journal, ended(0, &[0])).await,
        add(&journal, ended(1, &[1])).await,
    ];
    // On sled, one ends up in a later segment than its key, and the other in the tail.
    for (round, record) in (1..).zip(&mut revived) {
        for number in 0..100 {
            add(&journal, ended(round * 100 + number, &[])).await;
        }
        record.keep = DAY;
        journal.swap(record, Vec::new()).await.unwrap();
    }
    // sled rounds the end of a record's life up to a second.
    let over = journal.now() + Duration::from_secs(1);
    until("their first versions to expire", async || {
        journal.now() > over
    })
    .await;
    until("the rest to go", async || {
        journal.prune().await.unwrap();
        stored(&journal).await.len() == revived.len()
    })
    .await;
    for (number, record) in (0..).zip(&revived) {
        assert_eq!(holder_of(&journal, number).await, Some(record.id));
    }
}

pub async fn a_closed_sender_is_dead(place: Place) {
    let journal = place.open().await;
    let before = journal.sender();
    assert_eq!(journal.dead(vec![before]).await, Ok(Vec::new()));
    journal.close().await;
    drop(journal);

    let journal = place.open().await;
    let senders = vec![before, journal.sender()];
    assert_eq!(journal.dead(senders).await, Ok(vec![before]));
}

pub async fn another_secret_is_refused(place: Place) {
    let journal = place.open().await;
    let kept = add(&journal, record(journal.new_id(), State::Open, &[1])).await;
    drop(journal);
    let error = place.try_open(OTHER_SECRET, DAY).await.err().unwrap();
    assert!(error.contains("another secret"), "{error}");
    assert_eq!(stored(&place.open().await).await, [kept]);
}

pub async fn a_newer_format_is_refused(place: Place) {
    let seal = place.open().await.seal.clone();
    let newer = format::VERSION + 1;
    match &place {
        Place::Folder(folder) => {
            let db = eventually("the lock", async || sled::open(folder.path()).ok()).await;
            let header = postcard::to_stdvec(&(newer, seal)).unwrap();
            assert!(db.insert(b"\0format", header).unwrap().is_some());
            db.flush().unwrap();
        }
        Place::Database(database) => {
            let sql = format!("UPDATE onceward.journal SET format = {newer}");
            database.sql(&sql).await;
        }
    }
    let error = place.try_open(SECRET, DAY).await.err().unwrap();
    assert!(error.contains("use a newer Onceward"), "{error}");
}
