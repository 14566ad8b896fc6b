// Creates a job, triggers it, and prints its result. See docs/other-languages.md.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	tickwell "example.com/hello/tickwellv1"
)

func main() {
	log.SetFlags(0)
	if err := greet(os.Getenv("TICKWELL_BROKER"), os.Getenv("TICKWELL_TOKEN")); err != nil {
		log.Fatal(err)
	}
}

func greet(broker, token string) error {
	// For a broker with TLS, pass grpc.WithTransportCredentials instead.
	conn, err := grpc.Dial(broker, grpc.WithInsecure())
	if err != nil {
		return err
	}
	defer conn.Close()
	jobs, runs := tickwell.NewJobServiceClient(conn), tickwell.NewRunServiceClient(conn)

	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)

	// PutJob creates or replaces, so this program can run twice.
	job, err := jobs.PutJob(ctx, &tickwell.PutJobRequest{Job: &tickwell.Job{
		App: "examples", Name: "greet-go", Cron: "0 9 * * *", Handler: "greet",
	}})
	if err != nil {
		return err
	}
	fmt.Printf("saved %s/%s: %s\n", job.App, job.Name, job.ScheduleText)

	run, err := jobs.TriggerJob(ctx, &tickwell.TriggerJobRequest{
		Job: "examples/greet-go", Params: `{"name": "Go"}`,
	})
	if err != nil {
		return err
	}

	changes, err := runs.WatchRun(ctx, &tickwell.WatchRunRequest{Id: run.Id})
	if err != nil {
		return err
	}
	for {
		if run, err = changes.Recv(); err != nil {
			return err
		}
		switch run.State {
		case tickwell.RunState_RUN_STATE_QUEUED, tickwell.RunState_RUN_STATE_RUNNING:
		case tickwell.RunState_RUN_STATE_SUCCEEDED:
			fmt.Println("result:", run.Result)
			return nil
		default:
			return fmt.Errorf("run %s ended %s: %s", run.Id, run.State, run.Reason)
		}
	}
}
