-- The versions of Python judges for which format 1 recorded no files. Each leaves the list when they are backfilled.
INSERT INTO project
SELECT 'untracked_judge_versions', json_group_array(id) FROM judge_versions
WHERE iif(json_valid(settings), json_extract(settings, '$.function'), NULL) NOT NULL
HAVING count(*);
